package local

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/poll"
)

const (
	// A socket that has sent a reject or a Terminate waits this long for the
	// peer's close. At most so many wait at once; the rest close right away.
	lingerTime   = 2 * time.Second
	maxLingering = 256
)

// longAgo is a deadline that wakes whoever waits.
var longAgo = time.Unix(1, 0)

// A lingerer is a socket that waits for the peer's close.
type lingerer struct {
	task
	file *os.File
}

func (l *lingerer) abort(error) { _ = l.file.SetDeadline(longAgo) }

// takeLeave sends the last words, if any, and closes the socket without
// waiting. Input that met a closed socket would draw a reset, which can
// overtake those words, so the socket lingers until the peer has closed too
// (RFC 5040, section 6.2.1).
func (b *Backend) takeLeave(socket *poll.Socket, words []byte) {
	n, _ := socket.Write(words)
	descriptor{fd: socket.FD()}.discardInput()
	if len(words) == 0 {
		socket.Close()
		return
	}
	l := &lingerer{file: socket.File()}
	l.owner = l
	leave := func() {
		l.file.Close()
		b.lingering.Add(-1)
		b.untrack(&l.task)
	}
	_ = l.file.SetDeadline(time.Now().Add(lingerTime))
	if b.lingering.Add(1) > maxLingering || !b.track(&l.task) {
		leave()
		return
	}
	go func() {
		defer leave()
		if n < len(words) {
			_, _ = l.file.Write(words[n:])
		}
		_ = control(l.file, func(d descriptor) { _ = unix.Shutdown(d.fd, unix.SHUT_WR) })
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{l.file})
	}()
}
