package transport

import (
	"cmp"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/tcpinfo"
	"github.com/warpcm/warpcm/internal/wire"
)

const (
	pumpSize  = 64 << 10               // how far a pump reads ahead
	pumpGrace = 250 * time.Millisecond // for a failed write to return
)

// A pump is the portable link. It makes any blocking stream look like a socket
// that never blocks, with a goroutine for each direction.
type pump struct {
	conn    io.ReadWriteCloser
	handler poll.Handler
	writing chan struct{} // full during a write

	mu      sync.Mutex // guards the fields below
	changed sync.Cond
	closed  bool

	in       []byte // read from conn
	consumed int    // of in, by the QP
	inErr    error  // follows in

	out      *buffer.Buffer // a copy of the write in progress, or nil
	outErr   error
	outState outState
	assumed  int  // the length of a write that the QP takes for done, and that has not succeeded
	shut     bool // closeWrite has been called
}

// An outState says what the QP knows of a pump's latest write.
//
//	reported ─ write ─▶ started ─ it returns, or input arrives ─▶ taken ─ write ─▶ reported
type outState uint8

const (
	reported outState = iota
	started
	taken // input is held back, since it may answer what was written
)

func newPump(conn io.ReadWriteCloser, h poll.Handler) *pump {
	if tcp, ok := conn.(interface{ SetNoDelay(bool) error }); ok {
		_ = tcp.SetNoDelay(true) // a dead socket fails its first read
	}
	p := &pump{conn: conn, handler: h, writing: make(chan struct{}, 1), in: make([]byte, 0, pumpSize)}
	p.changed.L = &p.mu
	go p.pumpIn()
	go p.pumpOut()
	return p
}

// tell has the QP do all that r allows. It releases p.mu meanwhile.
func (p *pump) tell(r poll.Readiness) {
	p.mu.Unlock()
	p.handler.Notify(r)
	p.runQP()
	p.mu.Lock()
}

func (p *pump) runQP() {
	for p.handler.Run(poll.Long) {
		continue
	}
}

// Schedule implements link.
func (p *pump) Schedule(poll.Turn) { go p.runQP() }

func (p *pump) pumpIn() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed && p.inErr == nil {
		if p.consumed == len(p.in) {
			p.in, p.consumed = p.in[:0], 0
		}
		space := p.in[len(p.in):cap(p.in)]
		if len(space) == 0 {
			p.changed.Wait()
			continue
		}
		p.mu.Unlock()
		n, err := p.conn.Read(space)
		if errors.Is(err, io.EOF) {
			err = p.explainEOF()
		}
		p.mu.Lock()
		p.in, p.inErr = p.in[:len(p.in)+n], err
		news := poll.Readable
		if err != nil {
			news |= poll.Hangup
		}
		if n > 0 && p.outState == started {
			p.outState, news = taken, news|poll.Writable
		}
		p.tell(news)
	}
}

// explainEOF returns the error that a write got in place of the read, or io.EOF:
// a socket reports its error only once.
func (p *pump) explainEOF() error {
	select {
	case p.writing <- struct{}{}:
		<-p.writing
	case <-time.After(pumpGrace): // a write that still blocks has got no error
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.outErr, io.EOF)
}

func (p *pump) pumpOut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		switch {
		case p.out != nil:
			p.writeOut()
			p.tell(poll.Writable)
		case p.shut:
			// A stream without a half-close is closed, which ends its input too.
			closeWrite := p.conn.Close
			if half, ok := p.conn.(interface{ CloseWrite() error }); ok {
				closeWrite = half.CloseWrite
			}
			go func() { _ = closeWrite() }() // a dead stream fails its next read
			return
		default:
			p.changed.Wait()
		}
	}
}

func (p *pump) writeOut() {
	out := p.out
	p.mu.Unlock()
	p.writing <- struct{}{}
	_, err := p.conn.Write(out.B)
	p.mu.Lock()
	<-p.writing
	out.Free()
	if err == nil {
		p.assumed = 0
	}
	if p.out, p.outErr = nil, err; p.outState == started {
		p.outState = taken
	}
}

// Read implements link.
func (p *pump) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.outState == taken:
		return 0, nil
	case p.consumed == len(p.in):
		return 0, p.inErr
	}
	n := copy(b, p.in[p.consumed:])
	p.consumed += n
	p.changed.Broadcast()
	return n, nil
}

// write starts writing b, and reports the outcome when it is called again.
func (p *pump) write(b wire.Batch) (n int, blocked bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.outState == taken:
		p.outState = reported
		p.handler.Notify(poll.Readable)
		if p.outErr == nil {
			n = len(b.Rest())
		}
		if p.out != nil {
			p.assumed = n
		}
		return n, false, p.outErr
	case p.outErr != nil:
		return 0, false, p.outErr
	case p.out == nil:
		p.out, p.outState = buffer.Get(len(b.Rest())), started
		p.out.B = append(p.out.B, b.Rest()...)
		p.changed.Broadcast()
	}
	return 0, true, nil
}

// Mute implements link. A pump tells of each transfer, whatever the QP needs.
func (*pump) Mute() {}

// ReadBySpinner implements link.
func (*pump) ReadBySpinner() {}

// Watch implements link.
func (*pump) Watch(bool) {}

func (p *pump) mss() int { return fallbackMSS }

// unacked knows only of a write that was reported, and then failed or is still under way.
func (p *pump) unacked() (int, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.assumed, false
}

func (p *pump) peerNotReading() bool { return streamPeerNotReading(p.conn) }

func (p *pump) tcpInfo() (info tcpinfo.Info, ok bool) {
	withDescriptor(p.conn, func(fd int) { info, ok = tcpinfo.Of(fd) })
	return info, ok
}

// withDescriptor calls f with the open TCP socket that NetConn methods lead to, if there is one.
func withDescriptor(conn io.ReadWriteCloser, f func(fd int)) {
	const maxLayers = 8
	for range maxLayers {
		if layer, ok := conn.(interface{ NetConn() net.Conn }); ok {
			conn = layer.NetConn()
		}
	}
	if tcp, ok := conn.(*net.TCPConn); ok && tcp != nil {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // it fails only for a closed socket
		}
	}
}

func (p *pump) closeWrite() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shut = true
	p.changed.Broadcast()
}

// close does not wait for the stream's Close, which can block, as TLS does to send its alert.
func (p *pump) close(reset bool) {
	if tcp, ok := p.conn.(interface{ SetLinger(int) error }); ok && reset {
		_ = tcp.SetLinger(0)
	}
	go func() { _ = p.conn.Close() }()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.changed.Broadcast()
}

func (*pump) writeWithGaps(wire.Batch) (n int, blocked bool, err error) { return 0, false, nil }
