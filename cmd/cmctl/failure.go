package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
)

// usage marks err as a fault in the command line.
func usage(err error) error { return cli.UsageError{Err: err} }

func usagef(format string, args ...any) error { return usage(fmt.Errorf(format, args...)) }

// impossible reports whether the library refused addresses or flags that no
// connection could have, on any host. That is wrong usage too.
func impossible(err error) bool {
	e, ok := errors.AsType[*cmerr.Error](err)
	return ok && e.Code == cmerr.Invalid &&
		(e.Phase == cmerr.PhaseName || e.Phase == cmerr.PhaseHandshake || e.Phase == cmerr.PhaseRoute && e.Errno == syscall.EINVAL)
}

// An operationError is the failure of a command whose command line was sound.
// Any other error, such as one of cobra's, is wrong usage.
type operationError struct{ error }

// failure classifies what a command's body returned.
func failure(err error) error {
	if _, wrong := errors.AsType[cli.UsageError](err); wrong || err == nil {
		return err
	}
	return operationError{err}
}

// errReported fails a command that has already printed why.
var errReported = errors.New("the failure has been reported")

// reported is like errReported, but keeps the cause for the exit status.
func reported(cause error) error { return errors.Join(errReported, cause) }

// warn prints a remark on stderr, whatever the output is.
func (a *app) warn(text string) { a.out.Notef("%s %s", ui.Warn("cmctl:"), text) }

// warnIfAmbiguous says so if the end of an IPv6 address may have been meant as a port.
func (a *app) warnIfAmbiguous(address string) {
	if a.hint = input.Ambiguity(address); a.hint != "" {
		a.warn(a.hint)
	}
}

// finish reports how cmd ended, and returns the exit status.
func (a *app) finish(cmd *cobra.Command, err error) int {
	if err == nil {
		return exitOK
	}
	if op, ok := errors.AsType[operationError](err); ok {
		if !errors.Is(op.error, errReported) {
			a.printError(op.error, "")
		}
		if impossible(op.error) {
			return exitUsage
		}
		return exitFailed
	}
	a.printFailure(errorLine{Error: &errorObject{
		Code: cmerr.Invalid, Message: err.Error(), Advice: fmt.Sprintf("See '%s --help'.", cmd.CommandPath()),
	}})
	return exitUsage
}

type errorLine struct {
	Error       *errorObject `json:"error"`
	Destination string       `json:"destination,omitempty"`
}

type errorObject struct {
	Code        cmerr.Code       `json:"code"`
	Phase       cmerr.Phase      `json:"phase,omitempty"`
	Message     string           `json:"message"`
	PrivateData *ui.Hex          `json:"private_data,omitempty"`
	Terminate   *terminateObject `json:"terminate,omitempty"`
	Advice      string           `json:"advice,omitempty"`
}

type terminateObject struct {
	Layer  uint8 `json:"layer"`
	Type   uint8 `json:"type"`
	Code   uint8 `json:"code"`
	Remote bool  `json:"remote"`
}

// plainly returns err's message without the words of package context, which
// mean nothing to a user of the command line.
func plainly(err error) string {
	if start, ok := strings.CutSuffix(err.Error(), context.Canceled.Error()); ok {
		return start + "interrupted"
	}
	if start, ok := strings.CutSuffix(err.Error(), context.DeadlineExceeded.Error()); ok {
		return start + "timed out"
	}
	return err.Error()
}

// describe returns the JSON form of err, which is nil for nil.
func describe(err error) *errorObject {
	if err == nil {
		return nil
	}
	o := &errorObject{Code: cmerr.CodeOf(err), Message: plainly(err)}
	if e, ok := errors.AsType[*cmerr.Error](err); ok {
		o.Phase = e.Phase
		if e.Reject != nil {
			o.PrivateData = new(ui.Hex(e.Reject.PrivateData))
		}
		if t := e.Terminate; t != nil {
			o.Terminate = &terminateObject{t.Layer, t.Type, t.Code, t.Remote}
		}
	}
	return o
}

// printError prints err and what to try next. destination, if not empty, says
// which of several hosts failed.
func (a *app) printError(err error, destination string) {
	o := describe(err)
	o.Advice = a.advise(err, o)
	a.printFailure(errorLine{o, destination})
}

func (a *app) printFailure(line errorLine) {
	if a.out.JSON() {
		a.out.Object(line)
		return
	}
	message := line.Error.Message
	if data := line.Error.PrivateData; data != nil && len(*data) > 0 {
		message += ", with private data " + a.out.Data(*data)
	}
	a.out.Notef("%s %s", ui.Bad("cmctl:"), message)
	if line.Error.Advice != "" {
		a.out.Notef("%s", ui.Dim(line.Error.Advice))
	}
}

// advise says what to try after a failure.
func (a *app) advise(err error, e *errorObject) string {
	advice := doctor.Advice(err)
	onTheWay := []cmerr.Phase{cmerr.PhaseRoute, cmerr.PhaseNeighbor, cmerr.PhaseTCP, cmerr.PhaseHandshake, cmerr.PhaseNop}
	plain := []cmerr.Code{cmerr.Invalid, cmerr.Rejected, cmerr.Canceled} // doctor could add nothing
	if a.peer != "" && slices.Contains(onTheWay, e.Phase) && !slices.Contains(plain, e.Code) {
		advice += fmt.Sprintf(" 'cmctl doctor %s' checks each step.", a.peer)
	}
	if a.hint != "" && a.out.JSON() { // a script does not see the warning
		advice += " " + a.hint + "."
	}
	return advice
}
