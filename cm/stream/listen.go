package stream

import (
	"cmp"
	"context"
	"net"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

const defaultBacklog = 1024

// A Listener is a [net.Listener] for streams.
//
// As TCP does, it completes set-ups before Accept is called, so a slow caller holds up no
// other. It holds up to Config.Listen.Backlog of them, or 1024 if that is zero; further
// callers wait their turn. A caller that speaks another protocol is rejected, and reported
// to Config.Listen.OnFailure, as is a set-up that fails.
type Listener struct {
	listener *cm.Listener
	config   Config
	addr     net.Addr

	places chan struct{} // has a token for each set-up that Accept has not returned
	ready  chan *Conn

	ctx   context.Context // ends with the listener, and has the cause
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
}

var _ net.Listener = (*Listener)(nil)

var errListenerClosed = cmerr.New(cmerr.Closed, cmerr.PhaseHandshake, "%w", net.ErrClosed)

// Listen listens for streams on address, which is as for [cm.Manager.Listen].
// ctx bounds only this call.
func Listen(ctx context.Context, m *cm.Manager, address string, cfg Config) (*Listener, error) {
	l, err := m.Listen(ctx, address, cfg.Listen)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	return NewListener(l, cfg)
}

// NewListener is like [Listen] for a listener that exists, such as a [cm.Binding]'s. It owns
// l from now on, and closes it if it fails. Of cfg.Listen it uses Backlog and OnFailure.
func NewListener(l *cm.Listener, cfg Config) (*Listener, error) {
	if err := cfg.resolve(); err != nil {
		_ = l.Close()
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	backlog := cmp.Or(max(cfg.Listen.Backlog, 0), defaultBacklog)
	sl := &Listener{
		listener: l, config: cfg, addr: net.TCPAddrFromAddrPort(l.Addr()),
		places: make(chan struct{}, backlog), ready: make(chan *Conn),
	}
	sl.ctx, sl.stop = context.WithCancelCause(context.Background())
	sl.tasks.Go(sl.serve)
	return sl, nil
}

// serve starts a set-up for each request, until the listener ends.
func (l *Listener) serve() {
	for {
		select {
		case l.places <- struct{}{}:
		case <-l.listener.Done(): // Next says why
		case <-l.ctx.Done():
			return
		}
		request, err := l.listener.Next(l.ctx)
		if err != nil {
			l.stop(err)
			return
		}
		l.tasks.Go(func() {
			l.offer(request)
			<-l.places
		})
	}
}

// offer sets a stream up, and waits for Accept to take it.
func (l *Listener) offer(request *cm.Request) {
	c, err := l.answer(request)
	if err != nil {
		if report := l.config.Listen.OnFailure; report != nil && l.ctx.Err() == nil {
			report(request.RemoteAddr(), err)
		}
		return
	}
	select {
	case l.ready <- c:
	case <-l.ctx.Done():
		c.Abort()
	}
}

func (l *Listener) answer(request *cm.Request) (*Conn, error) {
	peer, err := parseHello(request.PrivateData())
	if err != nil {
		_ = request.Reject(nil)
		return nil, err
	}
	c, params, err := newConn(&l.config)
	var conn *cm.Conn
	if err == nil {
		conn, err = request.Accept(l.ctx, params)
	}
	if err != nil {
		_ = request.Reject(nil) // in case it is still unanswered
		return nil, err
	}
	c.start(conn, &peer)
	return c, nil
}

// Accept is [Listener.AcceptStream] for the net.Listener interface.
func (l *Listener) Accept() (net.Conn, error) {
	c, err := l.AcceptStream()
	if err != nil {
		return nil, err
	}
	return c, nil
}

// AcceptStream waits for the next stream. What callers do never makes it fail, and its errors
// are final: cmerr.Closed, which matches [net.ErrClosed], or cmerr.PortRemoved.
func (l *Listener) AcceptStream() (*Conn, error) {
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.ctx.Done():
		return nil, &net.OpError{Op: "accept", Net: network, Addr: l.addr, Err: context.Cause(l.ctx)}
	}
}

// Addr returns the listener's address, a [*net.TCPAddr] with the port that was picked.
func (l *Listener) Addr() net.Addr { return l.addr }

// Close frees the address, and resets the streams that Accept has not returned. Those that
// it has returned are not affected. It may be called more than once.
func (l *Listener) Close() error {
	l.stop(errListenerClosed)
	err := l.listener.Close()
	l.tasks.Wait()
	return err
}
