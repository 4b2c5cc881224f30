package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/poll"
)

const (
	// readAhead is how much a stream reads at once. It holds any MPA frame.
	readAhead = 1024
	// flushTime is how long a stream that is closed may take to finish its writes.
	flushTime = time.Second
)

// A stream is the conn of any net.Conn. Like a socket it has buffers, which
// goroutines fill and empty with blocking calls. It needs no deadlines, which a
// tunnel may lack and TLS does not survive: only closing ends those calls.
type stream struct {
	conn     net.Conn
	inner    net.Conn // what conn is layered on, as TLS is on TCP; or nil
	registry *backend.Registry

	// The read in progress owns in and inErr until it closes arrived.
	arrived chan struct{}
	in      []byte
	inErr   error // follows in

	mu      sync.Mutex    // guards written
	written chan struct{} // closed when all that Write took has left; nil if it took nothing
	broken  chan struct{} // closed when outErr is set
	outErr  error

	aborted atomic.Bool // the end is to be a reset
	shut    atomic.Bool // CloseWrite has closed all of it
	sever   func()      // closes the lowest layer, once
	close   func()      // closeInOrder, once
}

func newStream(c net.Conn, r *backend.Registry) *stream {
	s := &stream{conn: c, inner: innermost(c), registry: r, broken: make(chan struct{})}
	s.sever = sync.OnceFunc(func() { s.lowest().Close() })
	s.close = sync.OnceFunc(s.closeInOrder)
	_ = c.SetDeadline(time.Time{})
	if tcp, ok := s.lowest().(interface{ SetNoDelay(bool) error }); ok {
		_ = tcp.SetNoDelay(true)
	}
	s.startRead()
	return s
}

// innermost follows NetConn methods, such as a *tls.Conn has. It returns nil if c has none.
func innermost(c net.Conn) (inner net.Conn) {
	const maxLayers = 8
	for range maxLayers {
		layer, ok := c.(interface{ NetConn() net.Conn })
		if !ok || layer.NetConn() == nil {
			break
		}
		c = layer.NetConn()
		inner = c
	}
	return inner
}

func (s *stream) lowest() net.Conn {
	if s.inner != nil {
		return s.inner
	}
	return s.conn
}

func (s *stream) startRead() {
	arrived := make(chan struct{})
	s.arrived = arrived
	go func() {
		defer close(arrived)
		buf := make([]byte, readAhead)
		n, err := s.conn.Read(buf)
		s.in, s.inErr = buf[:n], err
	}()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// take moves input that has arrived to b. After that it returns the read's error.
func (s *stream) take(b []byte) (int, error) {
	if len(s.in) == 0 {
		return 0, s.inErr
	}
	n := copy(b, s.in)
	s.in = s.in[n:]
	return n, nil
}

// Read implements conn.
func (s *stream) Read(b []byte) (n int, err error) {
	switch {
	case isClosed(s.arrived):
		if n, err = s.take(b); len(s.in) == 0 && s.inErr == nil {
			s.startRead()
		}
	case isClosed(s.broken):
		err = s.outErr
	}
	return n, err
}

// Write implements conn. It takes all of b: a handshake writes only a few frames.
func (s *stream) Write(b []byte) (int, error) {
	out, done := bytes.Clone(b), make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.written
	s.written = done
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		if s.outErr == nil {
			if _, s.outErr = s.conn.Write(out); s.outErr != nil {
				close(s.broken)
			}
		}
	}()
	return len(b), nil
}

// flush waits until all that Write took has left.
func (s *stream) flush() error {
	s.mu.Lock()
	written := s.written
	s.mu.Unlock()
	if written == nil {
		return nil
	}
	<-written
	return s.outErr
}

// Join implements conn.
func (*stream) Join() error { return nil }

// Drive implements conn. Since Write is never short, it only ever waits for input.
func (s *stream) Drive(ctx context.Context, want poll.Readiness, task poll.Task) error {
	for ; want != 0 && ctx.Err() == nil; want = task.Step() {
		select {
		case <-s.arrived:
		case <-s.broken:
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// SyscallConn implements conn. A stream cannot be passed to another process.
func (*stream) SyscallConn() (syscall.RawConn, error) { return nil, errors.ErrUnsupported }

// Close implements conn. Closing the manager waits for the rest.
func (s *stream) Close() error {
	if !s.registry.Hold(s.close) {
		go s.close()
	}
	return nil
}

// closeInOrder lets the writes finish and each layer say its goodbye, within flushTime.
func (s *stream) closeInOrder() {
	defer time.AfterFunc(flushTime, s.sever).Stop()
	if s.aborted.Load() {
		s.sever()
	}
	_ = s.flush()
	if s.inner != nil {
		s.conn.Close()
	} else {
		s.sever()
	}
}

func (s *stream) reset() {
	_ = blockingStream{s}.SetLinger(0)
	s.sever()
}

func (s *stream) limitSilence(limit time.Duration) {
	if tcp, ok := s.lowest().(*net.TCPConn); ok {
		limitSilence(tcp, limit)
	}
}

func (s *stream) peerHasGone() bool { return isClosed(s.arrived) && len(s.in) == 0 && s.inErr != nil }

// discardInput has nothing to do, since a stream reads ahead.
func (*stream) discardInput() {}

func (s *stream) blocking() blockingConn { return &expiringStream{blockingStream: blockingStream{s}} }

func (s *stream) newLink() backend.Link { return backend.Link{Socket: s, Stream: blockingStream{s}} }

// A blockingStream is a stream after its handshake. It has the methods that a queue
// pair looks for, whichever of them the net.Conn has.
type blockingStream struct{ s *stream }

// Read returns what the handshake had read ahead, and then reads on.
func (b blockingStream) Read(p []byte) (n int, err error) {
	s := b.s
	<-s.arrived
	if n, err = s.take(p); n == 0 && err == nil {
		n, err = s.conn.Read(p)
	}
	if err != nil && s.shut.Load() {
		err = io.EOF
	}
	return n, err
}

// Write writes p behind the handshake's frames.
func (b blockingStream) Write(p []byte) (int, error) {
	if err := b.s.flush(); err != nil {
		return 0, err
	}
	return b.s.conn.Write(p)
}

// CloseWrite ends the output. A connection without a half-close is closed, and its
// input then ends in order too.
func (b blockingStream) CloseWrite() error {
	s := b.s
	if err := s.flush(); err != nil {
		return err
	}
	if half, ok := s.conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	s.shut.Store(true)
	return b.Close()
}

// LossyClose tells a queue pair that CloseWrite may destroy what is on its way, as
// closing a socket does when input follows. A net.Pipe has nothing on its way.
func (b blockingStream) LossyClose() bool {
	_, half := b.s.conn.(interface{ CloseWrite() error })
	return !half && fmt.Sprint(b.s.conn.LocalAddr()) != "pipe"
}

// SetLinger is how a queue pair asks, with 0, that Close be a reset. A layer such as
// TLS then does not get to announce an orderly end.
func (b blockingStream) SetLinger(seconds int) error {
	b.s.aborted.Store(seconds == 0)
	if tcp, ok := b.s.lowest().(interface{ SetLinger(int) error }); ok {
		return tcp.SetLinger(seconds)
	}
	return nil
}

// NetConn lets the engine ask the socket, if there is one, whether the peer is reading.
func (b blockingStream) NetConn() net.Conn { return b.s.lowest() }

// Close returns when the connection is closed.
func (b blockingStream) Close() error {
	b.s.close()
	return nil
}

// An expiringStream meets a deadline by closing.
type expiringStream struct {
	blockingStream
	timer *time.Timer
}

// SetDeadline implements blockingConn. Its first call must precede any other use.
func (e *expiringStream) SetDeadline(t time.Time) error {
	if e.timer == nil {
		e.timer = time.AfterFunc(time.Until(t), e.s.close)
	} else {
		e.timer.Reset(time.Until(t))
	}
	return nil
}
