//go:build linux

package load

import (
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/transport"
)

// spin is how long a busy CQ polls before it sleeps. The peers never sleep.
const spin = time.Millisecond

// verbs is one end of a workload on warpcm.
type verbs struct {
	*end
	manager *cm.Manager
	pd      *transport.PD
	cq      *transport.CQ
	done    []transport.Completion

	qps  []*transport.QP
	peer transport.Remote // the server's region
}

func (e *end) openVerbs() (v *verbs, err error) {
	v = &verbs{end: e, pd: transport.NewPD(), done: make([]transport.Completion, maxWindow)}
	if e.Busy {
		v.cq = transport.NewBusyCQ(2*maxWindow, spin)
	} else {
		v.cq = transport.NewCQ(2 * maxWindow)
	}
	if e.Stack == Daemon {
		v.manager, err = client.Open(e.ctx, client.Config{Socket: e.Socket})
	} else {
		v.manager, err = cm.Open(cm.Config{Resolver: resolver.Config{NoCache: e.NoCache, AlwaysProbe: e.AlwaysProbe}})
	}
	if e.Kind == Idle {
		e.baseline = memoryInUse()
	}
	return v, err
}

// establish makes the workload's connections, with dial or accept. Every
// workload that posts has these same settings, which are the defaults.
func (v *verbs) establish(connect func(cm.Params) (*cm.Conn, error)) (err error) {
	for range max(v.QPs, 1) {
		p := cm.Params{PD: v.pd, NoCRC: v.NoCRC, LargeSegments: v.Large}
		if !v.Calls {
			p.PD = nil
			if p.QP, err = v.pd.NewQP(transport.QPConfig{SendCQ: v.cq, RecvCQ: v.cq}); err != nil {
				return err
			}
		}
		conn, err := connect(p)
		if err != nil {
			return err
		}
		v.qps = append(v.qps, conn.QP())
	}
	return nil
}

// wait returns the next completions, or the first failure among them.
func (v *verbs) wait() ([]transport.Completion, error) {
	n, err := v.cq.Wait(v.ctx, v.done)
	for i := range v.done[:n] {
		if err := v.done[i].Err; err != nil {
			return nil, err
		}
	}
	return v.done[:n], err
}

func (e *end) listenVerbs() (addr string, serve func() error, err error) {
	v, err := e.openVerbs()
	if err != nil {
		return "", nil, err
	}
	l, err := v.manager.Listen(e.ctx, e.Addr, cm.ListenConfig{})
	if err != nil {
		return "", nil, err
	}
	return l.Addr().String(), func() error {
		defer v.manager.Close()
		if e.Kind == Connect {
			return v.acceptAndClose(l)
		}
		if e.Kind.shared() {
			return v.serveShared(l)
		}
		return v.serve(l)
	}, nil
}

func (v *verbs) serve(l *cm.Listener) error {
	region, err := v.expose()
	if err != nil {
		return err
	}
	err = v.establish(func(p cm.Params) (*cm.Conn, error) {
		req, err := l.Next(v.ctx)
		if err != nil {
			return nil, err
		}
		p.PrivateData = region
		return req.Accept(v.ctx, p)
	})
	switch {
	case err != nil:
		return err
	case v.Op == Read:
		return v.sleep()
	case v.Op == Write:
		return v.absorbWrites()
	case v.Kind == Stream:
		return v.absorbSends()
	case v.Kind == Idle:
		return v.echoOnce()
	case v.Calls:
		return v.echoCalls(v.qps[0])
	}
	return v.echo()
}

// expose registers what the client is to read or write, and describes it.
func (v *verbs) expose() ([]byte, error) {
	buf, access := v.text, transport.RemoteRead
	if v.Op == Write {
		buf, access = v.ring, transport.RemoteWrite
	}
	mr, err := v.pd.Register(buf, access)
	if err != nil {
		return nil, err
	}
	return mr.Remote().MarshalBinary()
}

// sleep makes no call into warpcm until the process ends.
func (v *verbs) sleep() error {
	<-v.ctx.Done()
	return v.ctx.Err()
}

func (e *end) dialVerbs() (driver, error) {
	v, err := e.openVerbs()
	if err != nil {
		return nil, err
	}
	if e.Kind == Connect {
		return e.churn(v.connect), nil
	}
	err = v.establish(func(p cm.Params) (*cm.Conn, error) {
		conn, err := v.manager.Dial(e.ctx, e.Addr, p)
		if err != nil {
			return nil, err
		}
		return conn, v.peer.UnmarshalBinary(conn.PrivateData())
	})
	switch {
	case err != nil:
		return nil, err
	case e.Kind == Idle:
		return v.rest()
	case e.Kind == Stream:
		return v.streamer(), nil
	case e.Op == Read:
		return e.pingPong(v.read), nil
	case e.Calls:
		return e.pingPong(func(n int64) ([]byte, error) { return v.call(v.qps[0], n) }), nil
	}
	return e.pingPong(v.exchange), v.expect(0)
}

func (v *verbs) acceptAndClose(l *cm.Listener) error {
	for {
		req, err := l.Next(v.ctx)
		if err != nil {
			return err
		}
		go func() {
			conn, err := req.Accept(v.ctx, cm.Params{})
			if err == nil {
				err = conn.Close()
			}
			if err != nil {
				v.fail(err)
			}
		}()
	}
}

func (v *verbs) connect() error {
	conn, err := v.manager.Dial(v.ctx, v.Addr, cm.Params{})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Recv(v.ctx, nil)
	return closedInOrder(err)
}
