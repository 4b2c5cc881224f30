//go:build !linux || portable

package local

import (
	"context"
	"math"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
)

// A listener that closes takes in connections and their requests, to reject them,
// until none has come for settleTime, or for maxSettleTime in all.
const settleTime, maxSettleTime = 20 * time.Millisecond, 250 * time.Millisecond

// A listeningSocket has a goroutine that accepts, and one for each pending
// connection. They tell wait over channels. The methods are as on Linux.
type listeningSocket struct {
	listener *net.TCPListener
	arrivals chan arrival
	readable chan *pendingConn
	deadline *time.Timer
	closed   chan struct{}

	next   *arrival // for accept, or nil
	paused bool
}

// An arrival is the outcome of one Accept.
type arrival struct {
	conn *net.TCPConn
	err  error
}

func (b *Backend) listen(spec *backend.ListenSpec) (*listeningSocket, netip.AddrPort, error) {
	ip, network, host := spec.Local.Addr().Unmap(), "tcp", ""
	zone, err := b.checkLocal(ip)
	if err != nil {
		return nil, netip.AddrPort{}, bindError(err, spec.Local)
	}
	if zone != 0 {
		ip = ip.WithZone(b.portName(zone))
	}
	if ip.IsValid() {
		host = ip.String()
	}
	if ip.Is4() {
		network = "tcp4"
	} else if spec.IPv6Only {
		network = "tcp6"
	}
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return b.beforeBind(raw, queryFor(&spec.SocketOptions), spec.Bound)
	}}
	config.SetMultipathTCP(false)
	var l net.Listener
	err = b.netns.Do(func() (err error) {
		l, err = config.Listen(context.Background(), network, net.JoinHostPort(host, strconv.Itoa(int(spec.Local.Port()))))
		return err
	})
	if err != nil {
		return nil, netip.AddrPort{}, b.explainBind(bare(err), spec.Local, spec.Device)
	}
	s := &listeningSocket{
		listener: l.(*net.TCPListener),
		arrivals: make(chan arrival),
		readable: make(chan *pendingConn),
		deadline: time.NewTimer(math.MaxInt64),
		closed:   make(chan struct{}),
	}
	go s.keepAccepting()
	return s, addrPortOf(l.Addr()), nil
}

func (s *listeningSocket) keepAccepting() {
	for {
		c, err := s.listener.AcceptTCP()
		select {
		case s.arrivals <- arrival{c, err}:
		case <-s.closed:
			if err == nil {
				c.Close()
			}
			return
		}
	}
}

func (s *listeningSocket) wait(a *acceptor) error {
	arrivals := s.arrivals
	if s.paused {
		arrivals = nil
	} else if s.next != nil {
		a.accept()
		return nil
	}
	select {
	case next := <-arrivals:
		s.next = &next
	case c := <-s.readable:
		if c.place != nil && !a.serve(c) {
			return s.watch(c)
		}
	case <-s.deadline.C:
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (s *listeningSocket) setDeadline(t time.Time) {
	if t.IsZero() {
		s.deadline.Stop()
	} else {
		s.deadline.Reset(time.Until(t))
	}
}

func (s *listeningSocket) pause(paused bool) { s.paused = paused }

// watch tells wait once of c's input. Closing c counts as input.
func (s *listeningSocket) watch(c *pendingConn) error {
	arrived := c.tcp.arrived
	go func() {
		<-arrived
		select {
		case s.readable <- c:
		case <-s.closed:
		}
	}()
	return nil
}

func (*listeningSocket) unwatch(*pendingConn) {}

func (s *listeningSocket) accept(b *Backend) (*tcpConn, netip.AddrPort, error) {
	next := s.next
	if s.next = nil; next == nil {
		return nil, netip.AddrPort{}, syscall.EAGAIN
	} else if next.err != nil {
		return nil, netip.AddrPort{}, bare(next.err)
	}
	limitSilence(next.conn, 0)
	return &tcpConn{newStream(next.conn, b.registry)}, addrPortOf(next.conn.RemoteAddr()), nil
}

func (s *listeningSocket) settle(a *acceptor) (queued int) {
	s.paused = false
	for end := time.Now().Add(maxSettleTime); time.Now().Before(end); {
		if s.deadline.Reset(settleTime); s.wait(a) != nil {
			break
		}
	}
	return flag(s.next != nil)
}

func (s *listeningSocket) close() {
	close(s.closed)
	s.listener.Close()
}

// age is not known here.
func (*tcpConn) age() time.Duration { return 0 }

func (*Backend) accepted(c *tcpConn, info *backend.Info, q resolver.Query) (resolver.Query, error) {
	info.Local = addrPortOf(c.conn.LocalAddr())
	return q, nil
}
