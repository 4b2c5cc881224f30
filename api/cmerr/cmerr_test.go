package cmerr_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
)

// An error that has crossed gRPC has no Err, and must match all the same.
func TestIsNeedsNoUnderlyingError(t *testing.T) {
	targets := []error{
		context.Canceled, context.DeadlineExceeded, os.ErrDeadlineExceeded, net.ErrClosed,
		os.ErrPermission, syscall.ECONNREFUSED, cmerr.Refused, cmerr.Rejected, io.EOF,
	}
	for _, c := range []struct {
		err  *cmerr.Error
		want []error
	}{
		{&cmerr.Error{Code: cmerr.Canceled}, []error{context.Canceled}},
		{&cmerr.Error{Code: cmerr.Timeout}, []error{context.DeadlineExceeded, os.ErrDeadlineExceeded}},
		{&cmerr.Error{Code: cmerr.Closed}, []error{net.ErrClosed}},
		{&cmerr.Error{Code: cmerr.Permission}, []error{os.ErrPermission}},
		{&cmerr.Error{Code: cmerr.Refused, Errno: syscall.ECONNREFUSED}, []error{syscall.ECONNREFUSED, cmerr.Refused}},
		{&cmerr.Error{Code: cmerr.Rejected}, []error{cmerr.Rejected}},
	} {
		for _, target := range targets {
			if got := errors.Is(c.err, target); got != slices.Contains(c.want, target) {
				t.Errorf("code %s: errors.Is(%q) = %v", c.err.Code, target, got)
			}
		}
	}
}

func TestWrap(t *testing.T) {
	inner := cmerr.Wrap(os.NewSyscallError("bind", syscall.EADDRINUSE), cmerr.PhaseBind, "port %d", 7)
	outer := cmerr.Wrap(inner, cmerr.PhaseTCP, "dialling")
	if outer.Code != cmerr.InUse || outer.Phase != cmerr.PhaseBind || outer.Errno != syscall.EADDRINUSE {
		t.Errorf("got %#v, want the inner code, phase and errno", outer)
	}
	if want := "dialling: port 7: bind: " + syscall.EADDRINUSE.Error(); outer.Error() != want {
		t.Errorf("got %q, want %q", outer, want)
	}
}

func TestCodeOf(t *testing.T) {
	for err, want := range map[error]cmerr.Code{
		nil:                                  "",
		context.Canceled:                     cmerr.Canceled,
		os.ErrDeadlineExceeded:               cmerr.Timeout,
		os.ErrClosed:                         cmerr.Closed,
		&net.DNSError{IsNotFound: true}:      cmerr.NoHost,
		syscall.EMFILE:                       cmerr.Limit,
		syscall.ECONNRESET:                   cmerr.Reset,
		fmt.Errorf("why: %w", cmerr.NoRoute): cmerr.NoRoute,
	} {
		if got := cmerr.CodeOf(err); got != want {
			t.Errorf("CodeOf(%v) = %q, want %q", err, got, want)
		}
	}
}

func Example() {
	// What a Dial returns when the server says no.
	var err error = &cmerr.Error{
		Code: cmerr.Rejected, Phase: cmerr.PhaseHandshake,
		Message: "192.0.2.1:7174 rejected the connection",
		Reject:  &cmerr.Reject{PrivateData: []byte("busy")},
	}

	fmt.Println(errors.Is(err, cmerr.Rejected))
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Reject != nil {
		fmt.Printf("%s: %q\n", e.Phase, e.Reject.PrivateData)
	}
	// Output:
	// true
	// handshake: "busy"
}
