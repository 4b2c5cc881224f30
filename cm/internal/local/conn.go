package local

import (
	"context"
	"io"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

// A conn is the connection that a handshake runs on. Of its methods only Drive
// waits. The first few are as for a poll.Socket: Read returns 0 and no error if
// nothing has arrived, and Write may be short.
type conn interface {
	backend.Socket
	Join() error
	Drive(ctx context.Context, want poll.Readiness, task poll.Task) error

	// limitSilence sets the dead-peer limit, as far as the system allows.
	limitSilence(limit time.Duration)
	// peerHasGone reports whether the peer has closed or reset the connection with
	// nothing left to read.
	peerHasGone() bool
	// discardInput drops what has arrived, so that closing sends a FIN and not a
	// reset.
	discardInput()
	// reset ends the connection now, and leaves no TIME_WAIT. Close must follow.
	reset()

	// blocking returns what owns the connection from now on.
	blocking() blockingConn
	// newLink returns a link that has only the connection.
	newLink() backend.Link
}

// A blockingConn is a conn for a goroutine of its own.
type blockingConn interface {
	io.ReadWriteCloser
	CloseWrite() error
	// SetDeadline fails reads and writes from t on, perhaps for good.
	SetDeadline(t time.Time) error
}

// errnoOf returns err's error number as package syscall names it, also on Windows.
func errnoOf(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	return cmerr.Wrap(err, "", "").Errno
}

func queryFor(o *backend.SocketOptions) resolver.Query {
	q := resolver.Query{Device: o.Device, Mark: o.Mark, TOS: o.TOS}
	if o.UID != nil {
		q.UID, q.HasUID = *o.UID, true
	}
	return q
}
