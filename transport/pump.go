package transport

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/warpcm/warpcm/internal/poll"
)

const (
	pumpSize  = 64 << 10               // how much a pump reads at a time
	pumpGrace = 250 * time.Millisecond // for a failed write to return
)

// A pump is the portable link. It makes any blocking stream look like a socket
// that never blocks, with a goroutine for each direction.
type pump struct {
	conn    io.ReadWriteCloser
	qp      *QP
	writing chan struct{} // full during a write

	mu       sync.Mutex // guards the fields below
	changed  sync.Cond
	interest poll.Readiness
	closed   bool

	in    []byte // read from conn and not yet by the QP
	inErr error  // follows in

	out     *buffer // a copy of the write in progress, or nil
	outDone bool    // that write has returned outErr
	outErr  error
}

func newPump(conn io.ReadWriteCloser, qp *QP) *pump {
	if tcp, ok := conn.(interface{ SetNoDelay(bool) error }); ok {
		_ = tcp.SetNoDelay(true) // a dead socket fails its first read
	}
	p := &pump{conn: conn, qp: qp, writing: make(chan struct{}, 1)}
	p.changed.L = &p.mu
	go p.pumpIn()
	go p.pumpOut()
	return p
}

func (p *pump) pumpIn() {
	buf := make([]byte, pumpSize)
	p.run(poll.Readable, func() bool { return len(p.in) > 0 || p.inErr != nil }, func() {
		p.mu.Unlock()
		n, err := p.conn.Read(buf)
		if errors.Is(err, io.EOF) {
			err = p.explainEOF()
		}
		p.mu.Lock()
		p.in, p.inErr = buf[:n], err
	})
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
	p.run(poll.Writable, func() bool { return p.outDone || p.out == nil }, func() {
		out := p.out.b
		p.mu.Unlock()
		p.writing <- struct{}{}
		_, err := p.conn.Write(out)
		p.mu.Lock()
		p.outDone, p.outErr = true, err
		<-p.writing
	})
}

// run serves one direction until the link is closed. While that direction is
// ready it tells the QP, if the QP cares, and otherwise it calls transfer.
func (p *pump) run(direction poll.Readiness, ready func() bool, transfer func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		switch {
		case !ready():
			transfer()
		case p.interest&direction != 0:
			p.mu.Unlock()
			p.qp.ready(direction)
			p.mu.Lock()
		default:
			p.changed.Wait()
		}
	}
}

func (p *pump) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.in) > 0:
		n := copy(b, p.in)
		p.in = p.in[n:]
		p.changed.Broadcast()
		return n, nil
	case p.inErr != nil && !p.outDone: // a write that is done is reported first
		return 0, p.inErr
	default:
		return 0, nil
	}
}

// Write starts writing b, and reports the outcome when it is called again.
func (p *pump) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.out == nil:
		p.out = p.out.append(b)
		p.changed.Broadcast()
	case p.outDone:
		p.out.free()
		p.out, p.outDone = nil, false
		return len(b), p.outErr
	}
	return 0, nil
}

func (p *pump) Watch(interest poll.Readiness) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.interest != interest {
		p.interest = interest
		p.changed.Broadcast()
	}
}

func (p *pump) mss() int { return fallbackMSS }

// closeWrite closes a stream that has no half-close, which ends its input too.
// Either call can block, as TLS does to send its alert.
func (p *pump) closeWrite() {
	closeWrite := p.conn.Close
	if half, ok := p.conn.(interface{ CloseWrite() error }); ok {
		closeWrite = half.CloseWrite
	}
	go func() { _ = closeWrite() }() // a dead stream fails its next read
}

func (p *pump) delivered() bool { return true }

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
