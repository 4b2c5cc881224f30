package differential

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/transport"
)

// deadPeer ends a connection whose SYNs got through and whose data does not.
const deadPeer = 2 * time.Second

// An agent is the process that connects and listens in one host, with that
// host's capabilities. It answers each request on its standard input with a
// report.
type agent struct {
	manager *cm.Manager // kept while connections succeed, so that its cache of routes is tested too
	stop    func()      // closes the listener
	serving sync.WaitGroup

	mu       sync.Mutex // guards accepted
	accepted end
}

type request struct {
	Step   step
	Flow   flow
	Limit  time.Duration // for connect
	Failed bool          // for finish: the attempt did not connect
}

// The steps of one attempt.
type step int

const (
	listen step = iota
	connect
	finish // closes every socket, and reports the connection that was accepted
)

// An end is what one end knows of its connection. Plain TCP knows no path.
type end struct {
	Local, Remote netip.AddrPort
	Path          path
	Resolved      path // the answer of Resolve, for the API that asks first
}

// A path holds what the wire can confirm of a resolver.Path.
type path struct {
	Port, HardwareAddr string
	Source, NextHop    netip.Addr
	Local, Predicted   bool
}

func pathOf(p resolver.Path) path {
	var mac string
	if !p.HardwareAddr.IsZero() {
		mac = p.HardwareAddr.String()
	}
	return path{p.Port, mac, p.Source, p.NextHop, p.Origin == resolver.OriginLocal, p.Predicted}
}

type report struct {
	End      end
	Err      string
	TimedOut bool // the request's limit ended the attempt
}

func runAgent([]string) error {
	var a agent
	requests, reports := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var req request
		if err := requests.Decode(&req); err != nil {
			return err
		}
		var r report
		var err error
		switch req.Step {
		case listen:
			err = a.listen(req.Flow)
		case connect:
			start := time.Now()
			r.End, err = a.connect(req.Flow, req.Limit)
			r.TimedOut = err != nil && time.Since(start) >= req.Limit
		case finish:
			r.End, err = a.finish(req.Failed)
		}
		if err != nil {
			r.Err = err.Error()
		}
		if err := reports.Encode(r); err != nil {
			return err
		}
	}
}

func (a *agent) listen(f flow) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	a.stop = cancel
	address := fmt.Sprint(":", f.To.Port())
	if f.API == plainTCP {
		var config net.ListenConfig
		config.SetMultipathTCP(false)
		// For "tcp", Go would ask whether it can bind, and some networks have no free port.
		l, err := config.Listen(ctx, map[bool]string{true: "tcp4", false: "tcp6"}[f.To.Addr().Is4()], address)
		if err == nil {
			a.serving.Go(func() { a.serveTCP(ctx, l) })
		}
		return err
	}
	if a.manager == nil {
		if a.manager, err = cm.Open(cm.Config{}); err != nil {
			return err
		}
	}
	l, err := a.manager.Listen(ctx, address, cm.ListenConfig{})
	if err == nil {
		a.serving.Go(func() { a.serve(ctx, l) })
	}
	return err
}

func (a *agent) accept(e end) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.accepted = e
}

func (a *agent) serveTCP(ctx context.Context, l net.Listener) {
	defer l.Close()
	context.AfterFunc(ctx, func() { _ = l.(*net.TCPListener).SetDeadline(time.Now()) })
	conn, err := l.Accept()
	if err != nil {
		return
	}
	defer reset(conn)
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	a.accept(endOfTCP(conn))
	_, _ = io.CopyN(conn, conn, 1)
	<-ctx.Done()
}

func (a *agent) serve(ctx context.Context, l *cm.Listener) {
	defer l.Close()
	req, err := l.Next(ctx)
	if err != nil {
		return
	}
	conn, err := req.Accept(ctx, cm.Params{})
	if err != nil {
		return
	}
	defer abort(conn)
	a.accept(endOf(conn))
	if message, err := conn.RecvMessage(ctx); err == nil {
		_ = conn.Send(ctx, message)
	}
	<-ctx.Done()
}

// finish leaves nothing that could send a packet during the next attempt, and
// no neighbour in the manager's cache.
func (a *agent) finish(failed bool) (accepted end, err error) {
	a.stop()
	a.serving.Wait()
	accepted, a.accepted = a.accepted, end{}
	if a.manager != nil && failed {
		_ = a.manager.Close()
		a.manager = nil
	} else if a.manager != nil {
		_, err = a.manager.FlushNeighbors(context.Background(), netip.Addr{})
	}
	return accepted, err
}

// connect succeeds if a byte comes back from the listener.
func (a *agent) connect(f flow, limit time.Duration) (end, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if f.API == plainTCP {
		return connectTCP(ctx, f)
	}
	params := cm.Params{LocalAddr: f.localAddr(), Device: f.Device, Mark: f.Mark, TOS: f.TOS, DeadPeerTimeout: deadPeer}
	var resolved resolver.Path
	var conn *cm.Conn
	var err error
	switch f.API {
	case resolveDial:
		// With a deadline, Resolve would go on asking after TCP would have given up.
		unlimited, cancel := context.WithCancel(context.Background())
		defer cancel()
		context.AfterFunc(ctx, cancel)
		if resolved, err = a.manager.Resolve(unlimited, f.To.Addr(), resolver.Query{
			Source: f.Source, SourcePort: f.SourcePort, DestinationPort: f.To.Port(), Device: f.Device, Mark: f.Mark, TOS: f.TOS,
		}); err != nil {
			return end{}, err
		}
		fallthrough
	case dial:
		conn, err = a.manager.Dial(ctx, f.To.String(), params)
	case rdmaCM:
		var id *rdmacm.ID
		if id, err = rdmacm.CreateID(a.manager, nil, nil); err != nil {
			return end{}, err
		}
		defer id.Destroy()
		context.AfterFunc(ctx, id.Destroy)
		conn, err = connectID(id, f, params)
	}
	if err != nil {
		return end{}, err
	}
	defer abort(conn)
	if err = conn.Send(ctx, []byte{1}); err == nil {
		_, err = conn.RecvMessage(ctx)
	}
	e := endOf(conn)
	e.Resolved = pathOf(resolved)
	return e, err
}

// localAddr is in the form of cm.Params.LocalAddr.
func (f flow) localAddr() string {
	switch {
	case f.Source.IsValid():
		return netip.AddrPortFrom(f.Source, f.SourcePort).String()
	case f.SourcePort != 0:
		return fmt.Sprint(":", f.SourcePort)
	}
	return ""
}

func connectID(id *rdmacm.ID, f flow, params cm.Params) (*cm.Conn, error) {
	for _, call := range []func() error{
		func() error { return cmp.Or(id.SetParams(params), id.SetTOS(f.TOS)) },
		func() error { return id.ResolveAddr(netip.AddrPortFrom(f.Source, f.SourcePort), f.To, 0) },
		func() error { return id.ResolveRoute(0) },
		func() error { return id.CreateQP(nil, transport.QPConfig{}) },
		func() error { return id.Connect(nil) },
	} {
		if err := call(); err != nil {
			return nil, err
		}
	}
	return id.Conn(), nil
}

// connectTCP shares no code with warpcm.
func connectTCP(ctx context.Context, f flow) (end, error) {
	dialer := net.Dialer{Control: func(_, _ string, c syscall.RawConn) error {
		level, tos := unix.IPPROTO_IPV6, unix.IPV6_TCLASS
		if f.To.Addr().Is4() {
			level, tos = unix.IPPROTO_IP, unix.IP_TOS
		}
		return control(c, func(fd int) (err error) {
			if f.Mark != 0 {
				err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(f.Mark))
			}
			return errors.Join(err, unix.SetsockoptInt(fd, level, tos, int(f.TOS)), unix.BindToDevice(fd, f.Device))
		})
	}}
	if f.localAddr() != "" {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(f.Source, f.SourcePort))
	}
	conn, err := dialer.DialContext(ctx, "tcp", f.To.String())
	if err != nil {
		return end{}, err
	}
	defer reset(conn)
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	if _, err = conn.Write([]byte{1}); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return endOfTCP(conn), err
}

func control(c syscall.RawConn, f func(fd int) error) (err error) {
	return cmp.Or(c.Control(func(fd uintptr) { err = f(int(fd)) }), err)
}

func endOfTCP(conn net.Conn) end {
	return end{Local: conn.LocalAddr().(*net.TCPAddr).AddrPort(), Remote: conn.RemoteAddr().(*net.TCPAddr).AddrPort()}
}

func endOf(conn *cm.Conn) end {
	return end{Local: conn.LocalAddr(), Remote: conn.RemoteAddr(), Path: pathOf(conn.Info().Path)}
}

// reset and abort end a connection without a FIN, which could be sent again.
func reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}

func abort(conn *cm.Conn) {
	conn.QP().Abort(nil)
	_ = conn.Close()
}
