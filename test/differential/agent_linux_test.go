package differential

import (
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"time"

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
	Local    netip.AddrPort
	Remote   netip.AddrPort // only for the listener
	Path     path
	Resolved path // the answer of Resolve, for the API that asks first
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
	End  end
	Err  string
	Took time.Duration // by connect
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
			r.Took = time.Since(start)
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
	if f.API == plainTCP {
		return a.listenTCP(ctx, f)
	}
	if a.manager == nil {
		if a.manager, err = cm.Open(cm.Config{}); err != nil {
			return err
		}
	}
	l, err := a.manager.Listen(ctx, f.listenAddr(), cm.ListenConfig{})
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

func (f flow) listenAddr() string { return fmt.Sprint(":", f.To.Port()) }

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

func endOf(conn *cm.Conn) end {
	return end{Local: conn.LocalAddr(), Remote: conn.RemoteAddr(), Path: pathOf(conn.Info().Path)}
}

// abort ends a connection without a FIN, which could be sent again later.
func abort(conn *cm.Conn) {
	conn.QP().Abort(nil)
	_ = conn.Close()
}
