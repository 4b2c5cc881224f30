// Package pipe joins two files to a stream, and shows the progress.
package pipe

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

const (
	bufferSize = 256 << 10

	// inputGrace is how long the input has to show that it has more, once the peer has closed.
	inputGrace = time.Second

	// peerGrace is how long the peer has to write out its last bytes, and reset the
	// connection if it cannot. A peer that succeeds closes, which ends the wait.
	peerGrace = 2 * time.Second
)

// A direction is one of the two copies.
type direction struct {
	terminal bool // its file is one
	bytes    atomic.Int64
	result   chan error // nil once that has been received
}

func newDirection(file *os.File) *direction {
	return &direction{terminal: term.IsTerminal(int(file.Fd())), result: make(chan error, 1)}
}

// copy is io.Copy with a count, and an error for each side.
func (d *direction) copy(dst io.Writer, src io.Reader) (readErr, writeErr error) {
	buf := make([]byte, bufferSize)
	for readErr == nil && writeErr == nil {
		var n int
		if n, readErr = src.Read(buf); n > 0 {
			n, writeErr = dst.Write(buf[:n])
			d.bytes.Add(int64(n))
		}
	}
	if errors.Is(readErr, io.EOF) {
		readErr = nil
	}
	return readErr, writeErr
}

type pipe struct {
	conn           *stream.Conn
	sent, received *direction
	progress       progress
}

// Run copies in to conn and conn to out, which it closes at the end of the stream. It returns
// nil if both directions ended in order and the peer has all of in. Otherwise it resets the
// connection, so that the peer fails too. It may leave a goroutine blocked on either file.
func Run(ctx context.Context, conn *stream.Conn, in, out *os.File, printer *ui.Printer) (Totals, error) {
	p := &pipe{conn: conn, sent: newDirection(in), received: newDirection(out)}
	p.progress = progress{printer: printer, sent: p.sent, received: p.received, start: time.Now()}
	sent, received := p.sent.result, p.received.result
	go func() { sent <- p.send(in) }()
	go func() { received <- p.receive(out) }()
	err := p.wait(ctx)
	if err == nil {
		err = p.close(ctx)
	}
	if err != nil {
		conn.Abort()
	}
	return p.progress.finish(), Cause(err)
}

func (p *pipe) send(in *os.File) error {
	readErr, writeErr := p.sent.copy(p.conn, in)
	switch {
	case readErr != nil:
		return fileError(readErr, "cannot read the input")
	case writeErr != nil:
		return cmerr.Wrap(Cause(writeErr), cmerr.PhaseData, "not all of the input was sent")
	default:
		return p.conn.CloseWrite()
	}
}

func (p *pipe) receive(out *os.File) error {
	var dst io.WriteCloser = out
	if p.received.terminal {
		dst = p.progress.printer.EscapingWriter(out)
	}
	readErr, writeErr := p.received.copy(dst, p.conn)
	if err := cmp.Or(writeErr, dst.Close()); err != nil {
		return fileError(err, "cannot write the output")
	}
	return readErr
}

func fileError(err error, what string) error {
	return doctor.WithAdvice(cmerr.Wrap(err, cmerr.PhaseData, "%s", what), "The transfer is incomplete, whatever the peer reports.")
}

// wait returns when both directions have ended. If the connection fails, the bytes
// that have arrived are still written out.
func (p *pipe) wait(ctx context.Context) error {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	var (
		sendErr   error
		graceOver <-chan time.Time
		peerLeft  = p.conn.Done()
	)
	for p.sent.result != nil || p.received.result != nil {
		select {
		case sendErr = <-p.sent.result:
			if _, local := errors.AsType[*os.PathError](sendErr); local {
				return sendErr
			}
			p.sent.result, graceOver, peerLeft = nil, nil, nil
		case err := <-p.received.result:
			if p.received.result = nil; err != nil {
				return cmp.Or(sendErr, err)
			}
			if p.sent.terminal && p.sent.result != nil && p.conn.Err() == nil {
				p.progress.printer.Linef("%s", ui.Dim("The peer has sent everything. Ctrl-D ends the input."))
			}
		case <-peerLeft:
			if peerLeft = nil; errors.Is(p.conn.Err(), syscall.EPIPE) {
				graceOver = time.After(inputGrace)
			} else {
				p.sent.result, sendErr = nil, p.conn.Err()
			}
		case <-graceOver:
			if p.onlyReceives() { // otherwise only the input can tell whether the peer left too soon
				p.sent.result = nil
				p.progress.printer.Linef("%s", ui.Dim("The peer has closed the stream, so the input is read no further."))
			}
		case <-ticker.C:
			p.progress.show()
		case <-ctx.Done():
			return cmerr.New(cmerr.Canceled, cmerr.PhaseData, "interrupted before both directions had ended")
		}
	}
	return sendErr
}

// close ends a stream whose directions have both ended. The side that has sent lets the
// other close first. If both have, that is the side that dialled.
func (p *pipe) close(ctx context.Context) error {
	if p.sent.bytes.Load() > 0 && (p.received.bytes.Load() == 0 || !p.conn.Info().Passive) {
		select {
		case <-p.conn.Done():
		case <-time.After(peerGrace):
		case <-ctx.Done():
		}
	}
	return p.conn.Shutdown(ctx)
}

// onlyReceives reports whether the input, though it is open, is not expected to have more.
func (p *pipe) onlyReceives() bool {
	return p.sent.terminal || p.sent.bytes.Load() == 0 && p.received.bytes.Load() > 0
}

// Cause returns a stream's error without package net's prefix.
func Cause(err error) error {
	if op, ok := err.(*net.OpError); ok { //nolint:errorlint // one that is wrapped has its context already
		return op.Err
	}
	return err
}
