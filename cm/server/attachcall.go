package server

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// A call is one AttachRequest on its way to a worker.
type call struct {
	m      *pb.AttachRequest
	socket backend.Socket // or nil
	job    *job
	fault  error // if not nil, the call's answer
}

// work serves c, and then further calls for as long as they keep coming. A new
// goroutine for each set-up would have to grow its stack each time.
func (a *attachment) work(c call) {
	idle := time.NewTimer(workerIdleTimeout)
	defer idle.Stop()
	for open := true; open; {
		a.serve(c)
		idle.Reset(workerIdleTimeout)
		select {
		case c, open = <-a.idle:
		case <-idle.C:
			return
		}
	}
}

// serve does a call, and answers it if it fails.
func (a *attachment) serve(c call) {
	var link *backend.Link
	err := c.fault
	if err == nil {
		link, err = a.run(c.job, c.m, c.socket)
	} else {
		rpc.CloseSocket(c.socket)
	}
	c.job.end()
	a.mu.Lock()
	delete(a.calls, c.m.CallId)
	a.mu.Unlock()
	if err != nil {
		a.s.noteRefusal(a.scope.caller, pb.HandoffService_Attach_FullMethodName, err)
		a.failed(c.m.CallId, link, err)
	}
}

func checkSocketUse(m *pb.AttachRequest) error {
	switch m.Call.(type) {
	case *pb.AttachRequest_Connect, *pb.AttachRequest_Listen:
	case *pb.AttachRequest_Initiate, *pb.AttachRequest_Respond:
		if !m.WithSocket {
			return invalid("call %d needs a socket, and with_socket is not set", m.CallId)
		}
	default:
		if m.WithSocket {
			return invalid("call %d takes no socket, and with_socket is set", m.CallId)
		}
		if m.Call == nil && len(m.Ended) == 0 && m.Inspected == nil {
			return invalid("the message holds neither a call nor a notice")
		}
	}
	return nil
}

func (a *attachment) failed(id uint64, link *backend.Link, err error) {
	failed := &pb.Failed{Error: rpc.Error(err)}
	if link != nil {
		failed.Connection = rpc.Connection(&link.Info, &link.Handover)
	}
	a.send(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Failed{Failed: failed}})
}

// run does one call and sends its answers, except for a failure. With that it
// may return what was learnt of the connection.
func (a *attachment) run(j *job, m *pb.AttachRequest, socket backend.Socket) (*backend.Link, error) {
	id, start := m.CallId, time.Now()
	deliver := func(c *pb.Connection) {
		a.send(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Request{Request: c}})
	}
	var (
		e    *entry
		link backend.Link
		err  error
	)
	switch call := m.Call.(type) {
	case *pb.AttachRequest_Connect:
		e, link, err = a.s.connect(j, a.scope, call.Connect, socket)
	case *pb.AttachRequest_Initiate:
		e, link, err = a.s.initiate(j, a.scope, call.Initiate, socket)
	case *pb.AttachRequest_Accept:
		e, link, err = a.s.accept(j, a.scope, call.Accept)
	case *pb.AttachRequest_Respond:
		return nil, a.s.respond(j, a.scope, socket, deliver)
	case *pb.AttachRequest_Bind:
		return nil, a.bind(j.ctx, id, call.Bind)
	case *pb.AttachRequest_Restore:
		return nil, a.restore(id, call.Restore)
	case *pb.AttachRequest_Listen:
		return nil, a.s.listen(j.ctx, a.scope, call.Listen, socket, listenerClient{
			listening: func(l *pb.Listening) {
				a.send(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Listening{Listening: l}})
			},
			request: deliver,
			dropped: func(remote netip.AddrPort, err error) { a.dropped(id, remote, err) },
		})
	default:
		if err = a.s.reject(a.scope.caller, m.GetReject()); err == nil {
			a.send(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Done{Done: &pb.RejectResponse{}}})
		}
		return nil, err
	}
	if err == nil {
		err = a.handOff(id, e, &link, start)
	}
	return &link, err
}

// handOff gives the client an established connection, or abandons it if the
// client has gone.
func (a *attachment) handOff(id uint64, e *entry, link *backend.Link, start time.Time) error {
	r, err := a.s.establish(e, link, a.handedOff(e))
	if err != nil {
		a.s.backend.Registry().Abandon(link, err)
		return err
	}
	m := rpc.Handoff(r.message(a.scope.uid), &link.Handover)
	m.ElapsedUs = rpc.Micros(time.Since(start))
	err = a.pass(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Handoff{Handoff: m}}, link.Socket)
	if err != nil {
		a.s.backend.Registry().Abandon(link, err)
		a.s.table.end(e, pb.Kind_KIND_HANDED_OFF, err)
	}
	return err
}

// handedOff returns the state of a connection that only its owner can close.
func (a *attachment) handedOff(e *entry) state {
	ask := func() { a.send(&pb.AttachResponse{Event: &pb.AttachResponse_Disconnect{Disconnect: e.id}}) }
	var asking atomic.Bool
	return state{kind: pb.Kind_KIND_HANDED_OFF, attachment: a, stop: func(error) {
		if !asking.Swap(true) {
			go func() { ask(); asking.Store(false) }()
		}
	}}
}

func (a *attachment) bind(ctx context.Context, id uint64, m *pb.Bind) error {
	var d rpc.Decoder
	spec := d.Bind(m)
	if d.Err() != nil {
		return d.Err()
	}
	if err := a.s.authorize(a.scope.caller, spec.Local.Port(), &spec.SocketOptions); err != nil {
		return err
	}
	// The socket is the daemon's for as long as the client is slow to take it.
	if err := a.s.quotas.take(a.scope.uid, connections, 1); err != nil {
		return err
	}
	defer a.s.quotas.give(a.scope.uid, connections, 1)
	socket, addr, err := a.s.backend.Bind(ctx, spec)
	if err != nil {
		return err
	}
	err = a.pass(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Bound{Bound: rpc.AddrPort(addr)}}, socket)
	if err != nil {
		socket.Close()
	}
	return err
}

// restore lists a connection on its owner's word. That grants nothing.
func (a *attachment) restore(id uint64, m *pb.Connection) error {
	var d rpc.Decoder
	link := d.Connection(m)
	if d.Err() != nil {
		return d.Err()
	}
	if !link.Info.Remote.IsValid() {
		return invalid("a connection to restore needs its remote address")
	}
	e, err := a.s.table.add(a.scope, state{kind: pb.Kind_KIND_CONNECTING, stop: func(error) {}})
	if err != nil {
		return err
	}
	st := a.handedOff(e)
	st.local, st.remote, st.link, st.restored = link.Info.Local, link.Info.Remote, &link, true
	if _, err := a.s.table.become(e, st, pb.EventType_EVENT_TYPE_UNSPECIFIED); err != nil {
		a.s.table.end(e, pb.Kind_KIND_CONNECTING, err)
		return err
	}
	a.send(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Restored{Restored: e.id}})
	return nil
}

func (a *attachment) expired(id uint64, cause error) {
	a.send(&pb.AttachResponse{Event: &pb.AttachResponse_Expired{Expired: &pb.Ended{Id: id, Error: rpc.Error(cause)}}})
}

// dropped reports a connection that a listener dropped, without blocking.
func (a *attachment) dropped(id uint64, remote netip.AddrPort, err error) {
	if a.dropNotices.Add(1) > maxDropNotices {
		a.dropNotices.Add(-1)
		return
	}
	go func() {
		defer a.dropNotices.Add(-1)
		failed := &pb.Failed{Error: rpc.Error(err), Connection: &pb.Connection{Remote: rpc.AddrPort(remote)}}
		a.send(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Dropped{Dropped: failed}})
	}()
}
