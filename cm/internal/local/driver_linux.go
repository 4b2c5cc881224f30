package local

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
)

const (
	// A socket that has sent a reject or a Terminate waits this long for the
	// peer's close. At most so many wait at once; the rest close right away.
	lingerTime   = 2 * time.Second
	maxLingering = 256
)

// longAgo is a deadline that wakes whoever waits.
var longAgo = time.Unix(1, 0)

// A handshake is a machine with its socket, and what has been learnt so far.
type handshake struct {
	machine
	socket *os.File
	info   backend.Info
	spoke  bool // some of the machine's output has been written
}

// interruptOn ends the socket's waits when ctx ends. If stop reports false, the
// socket's deadline is spoilt.
func interruptOn(ctx context.Context, socket *os.File) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = socket.SetDeadline(longAgo) })
}

// drive moves bytes until the machine needs no more. It sets the socket's
// deadline when ctx ends, and so ends a wait. The caller then calls finish.
func (h *handshake) drive(ctx context.Context) {
	socket := h.socket
	stop := interruptOn(ctx, socket)
	for h.state != closed && h.state != established && h.state != awaitAnswer {
		err := h.flush()
		if err == nil {
			var n int
			buf := h.space()
			if n, err = socket.Read(buf); err == nil {
				h.step(event{trigger: received, data: buf[:n]})
				continue
			}
		}
		if h.state == awaitReply {
			h.out = h.out[:0] // the rest of a request is of no use now
		}
		switch {
		case ctx.Err() != nil:
			h.takeReply()
			h.step(event{trigger: abandon, err: causeOf(ctx)})
		case errors.Is(err, os.ErrDeadlineExceeded):
			h.step(event{trigger: abandon, err: os.ErrDeadlineExceeded})
		default:
			h.step(event{trigger: broken, err: bare(err)})
		}
	}
	var err error
	if h.state != closed {
		err = h.flushLast()
	}
	if !stop() {
		err = causeOf(ctx)
	}
	switch {
	case h.handover.Passive && !h.spoke && ctx.Err() != nil:
		h.retract(interrupted(causeOf(ctx), cmerr.PhaseHandshake, "did not accept %v", h.remote))
	case err != nil && h.state != closed:
		h.withdraw(interrupted(bare(err), cmerr.PhaseHandshake, "cannot finish the handshake with %v", h.remote))
	}
}

// takeReply reads a reply that has already arrived, so that an initiator that
// gives up still sends its nop. A failure while Linux awaits the nop can fail
// an assertion in its iw_cm.
func (h *handshake) takeReply() {
	_ = control(h.socket, func(d descriptor) {
		for h.state == awaitReply {
			buf := h.space()
			n, _ := unix.Read(int(d), buf)
			if n <= 0 {
				return
			}
			h.step(event{trigger: received, data: buf[:n]})
		}
	})
}

// flush writes the machine's output in one piece, as Linux needs it. What it
// cannot write stays, so that last words never follow a gap.
func (h *handshake) flush() error {
	if len(h.out) == 0 {
		return nil
	}
	n, err := h.socket.Write(h.out)
	h.out, h.spoke = h.out[:copy(h.out, h.out[n:])], h.spoke || n > 0
	return err
}

// flushLast writes what ends the handshake. For the initiator that is the nop.
func (h *handshake) flushLast() error {
	if h.handover.Passive || len(h.out) == 0 {
		return h.flush()
	}
	start := time.Now()
	err := h.flush()
	h.info.Steps.Nop = time.Since(start)
	return err
}

// finish returns the link of an established handshake, and disposes of the
// socket of a failed one.
func (b *Backend) finish(h *handshake) (backend.Link, error) {
	h.info.Peer, h.info.Nop = h.peer, h.nop
	if h.state != established {
		b.takeLeave(h.socket, h.out)
		return backend.Link{Info: h.info}, h.err
	}
	return backend.Link{Socket: h.socket, Handover: h.handover, Info: h.info}, nil
}

// takeLeave sends the last words, if any, and closes the socket without
// waiting. Input that met a closed socket would draw a reset, which can
// overtake those words, so the socket lingers until the peer has closed too
// (RFC 5040, section 6.2.1).
func (b *Backend) takeLeave(socket *os.File, words []byte) {
	linger := len(words) > 0
	_ = control(socket, func(d descriptor) {
		if linger {
			n, _ := unix.SendmsgN(int(d), words, nil, nil, unix.MSG_NOSIGNAL)
			words = words[max(n, 0):]
		}
		d.discardInput()
	})
	if !linger {
		socket.Close()
		return
	}
	t := &task{abort: func(error) { _ = socket.SetDeadline(longAgo) }}
	leave := func() {
		socket.Close()
		b.lingering.Add(-1)
		b.untrack(t)
	}
	_ = socket.SetDeadline(time.Now().Add(lingerTime))
	if b.lingering.Add(1) > maxLingering || !b.track(t) {
		leave()
		return
	}
	go func() {
		defer leave()
		if len(words) > 0 {
			_, _ = socket.Write(words)
		}
		_ = control(socket, func(d descriptor) { _ = unix.Shutdown(int(d), unix.SHUT_WR) })
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{socket})
	}()
}

// bare drops the file name, which means nothing for a socket.
func bare(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}
