package server

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

const (
	// passerBuffer holds a few dozen sockets that the client has not taken yet.
	// They count against the daemon's limit on descriptors.
	passerBuffer = 16 << 10
	// maxDropNotices is how many dropped connections may wait to be reported.
	maxDropNotices = 64
)

type token [rpc.TokenSize]byte

// handoffService serves Go clients, which take their connections' sockets.
type handoffService struct {
	pb.UnimplementedHandoffServiceServer
	s *Server

	mu      sync.Mutex // guards waiting
	waiting map[token]*attachment
}

// An attachment is one Attach call.
type attachment struct {
	s      *Server
	scope  *scope
	stream grpc.BidiStreamingServer[pb.AttachRequest, pb.AttachResponse]
	joined chan struct{} // closed once passer is set
	passer *rpc.Passer

	ctx         context.Context
	fail        context.CancelCauseFunc // ends the whole call
	dropNotices atomic.Int32

	sendMu sync.Mutex // serialises stream.Send

	mu    sync.Mutex                    // guards calls
	calls map[uint64]context.CancelFunc // the open calls
}

// Attach serves a Go manager. Everything that can block on the client runs in
// other goroutines, which returning from here releases.
func (h *handoffService) Attach(stream grpc.BidiStreamingServer[pb.AttachRequest, pb.AttachResponse]) error {
	a := &attachment{s: h.s, stream: stream, joined: make(chan struct{}), calls: map[uint64]context.CancelFunc{}}
	a.scope = &scope{caller: callerOf(stream.Context()), notify: a.send}
	a.ctx, a.fail = until(stream.Context(), h.s.stopping)
	defer a.fail(nil)
	if err := h.awaitJoin(a); err != nil {
		return err
	}
	defer a.passer.Close()

	w := h.s.events.subscribe(nil)
	defer h.s.events.unsubscribe(w)
	ports, err := h.s.ports(a.ctx)
	if err != nil {
		return err
	}
	a.send(&pb.AttachResponse{Event: &pb.AttachResponse_Attached{Attached: ports}})
	go a.forwardPorts(w)

	received := make(chan error, 1)
	go func() { received <- a.receive() }()
	select {
	case err = <-received:
	case <-a.ctx.Done():
		err = ended(a.ctx)
	}
	reason := err
	if h.s.stopping.Err() != nil {
		reason = errStopping
	} else if cmerr.CodeOf(err) != cmerr.Invalid {
		reason = cmerr.New(cmerr.Closed, cmerr.PhaseDaemon, "its owner, process %d, has left the daemon", a.scope.pid)
	}
	a.fail(reason)
	h.s.table.closeScope(a.scope, reason)
	if err == nil {
		a.awaitListeners()
	}
	return err
}

// awaitListeners lets a client that leaves in order rely on its addresses being free.
func (a *attachment) awaitListeners() {
	for _, e := range a.s.table.listenersOf(a.scope) {
		<-e.done
	}
}

// awaitJoin sends the token and waits for the connection that presents it.
func (h *handoffService) awaitJoin(a *attachment) error {
	var t token
	_, _ = rand.Read(t[:]) // never fails
	h.mu.Lock()
	h.waiting[t] = a
	h.mu.Unlock()
	a.send(&pb.AttachResponse{Event: &pb.AttachResponse_Token{Token: t[:]}})

	var err error
	select {
	case <-a.joined:
	case <-a.ctx.Done():
		err = ended(a.ctx)
	case <-time.After(greetingTimeout):
		err = cmerr.New(cmerr.Timeout, cmerr.PhaseDaemon, "no connection for descriptors presented the token within %v", greetingTimeout)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.waiting, t)
	if a.passer != nil {
		return nil
	}
	return err
}

// join gives a connection for descriptors to the Attach call whose token it presents.
func (h *handoffService) join(conn *net.UnixConn, c *caller) error {
	var greeting [len(rpc.Preface) + rpc.TokenSize]byte
	if _, err := io.ReadFull(conn, greeting[:]); err != nil {
		return err
	}
	t := token(greeting[len(rpc.Preface):])
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.waiting[t]
	// A user who is at the limit on clients may still finish attaching.
	if string(greeting[:len(rpc.Preface)]) != rpc.Preface || a == nil || a.scope.uid != c.uid || errors.Is(c.refusal, cmerr.Permission) {
		return invalid("the token is not that of a call by user %d", c.uid)
	}
	if err := errors.Join(conn.SetDeadline(time.Time{}), conn.SetWriteBuffer(passerBuffer)); err != nil {
		return err
	}
	delete(h.waiting, t)
	a.passer = &rpc.Passer{UnixConn: conn}
	close(a.joined)
	return nil
}

// send blocks while the client is not reading. A failure ends the call, which
// is all that a caller could do about it.
func (a *attachment) send(m *pb.AttachResponse) {
	a.sendMu.Lock()
	defer a.sendMu.Unlock()
	if a.ctx.Err() == nil && a.stream.Send(m) != nil {
		a.fail(nil)
	}
}

// pass sends m with a socket, and closes the daemon's copy, which would
// otherwise hide the owner's close from the peer.
func (a *attachment) pass(m *pb.AttachResponse, socket backend.Socket) error {
	defer socket.Close()
	if err := a.passer.Send(m, socket); err != nil {
		return cmerr.Wrap(err, cmerr.PhaseDaemon, "cannot pass the socket to process %d", a.scope.pid)
	}
	return nil
}

func (a *attachment) forwardPorts(w *watcher) {
	for {
		batch, missed, ok := w.next(a.ctx)
		if !ok {
			return
		}
		for _, m := range batch {
			a.send(&pb.AttachResponse{Event: &pb.AttachResponse_Port{Port: m}})
		}
		if missed > 0 { // the client attaches again and compares the ports
			a.fail(cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "the client fell behind and missed %d changes to ports", missed))
		}
	}
}

// receive starts each call in turn. It returns nil when the client closes its side.
func (a *attachment) receive() error {
	for {
		m, err := a.stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = a.dispatch(m)
		}
		if err != nil {
			return err
		}
		// A client that does not read its answers gets to make no more calls.
		a.sendMu.Lock()
		a.sendMu.Unlock() //nolint:staticcheck,gocritic // the wait is the purpose
	}
}

// dispatch returns an error only if the stream cannot go on.
func (a *attachment) dispatch(m *pb.AttachRequest) error {
	for _, end := range m.Ended {
		if e, _ := a.s.table.find(end.GetId(), func(sc *scope) bool { return sc == a.scope }); e != nil {
			a.s.table.end(e, pb.Kind_KIND_HANDED_OFF, rpc.ErrorOf(end.GetError()))
		}
	}
	if err := checkSocketUse(m); err != nil {
		return err
	}
	if m.Call == nil {
		return nil
	}
	a.mu.Lock()
	cancel, open := a.calls[m.CallId]
	a.mu.Unlock()
	switch {
	case m.GetCancel() != nil:
		if open {
			cancel()
		}
		return nil
	case m.CallId == 0:
		return invalid("a call has call_id 0")
	case open:
		return outOfOrder("call_id %d belongs to a call that is still open", m.CallId)
	}

	var socket backend.Socket
	if m.WithSocket {
		_ = a.passer.SetReadDeadline(time.Now().Add(greetingTimeout)) // Receive reports a closed connection
		file, err := a.passer.Receive(nil)
		if err != nil {
			return outOfOrder("call %d announces a socket, but none has arrived: %v", m.CallId, err)
		}
		if file == nil {
			a.failed(m.CallId, nil, cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "the socket was lost on its way: the daemon has no descriptor free"))
			return nil
		}
		socket = file
	}
	ctx, cancel := context.WithCancel(a.ctx)
	a.mu.Lock()
	a.calls[m.CallId] = cancel
	a.mu.Unlock()
	go func() {
		link, err := a.call(ctx, m, socket)
		cancel()
		a.mu.Lock()
		delete(a.calls, m.CallId)
		a.mu.Unlock()
		if err != nil {
			a.s.noteRefusal(a.scope.caller, pb.HandoffService_Attach_FullMethodName, err)
			a.failed(m.CallId, link, err)
		}
	}()
	return nil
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
		if m.Call == nil && len(m.Ended) == 0 {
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

// call runs one call and sends its answers, except for a failure. With that it
// may return what was learnt of the connection.
func (a *attachment) call(ctx context.Context, m *pb.AttachRequest, socket backend.Socket) (*backend.Link, error) {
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
		e, link, err = a.s.connect(ctx, a.scope, call.Connect, socket)
	case *pb.AttachRequest_Initiate:
		e, link, err = a.s.initiate(ctx, a.scope, call.Initiate, socket)
	case *pb.AttachRequest_Accept:
		e, link, err = a.s.accept(ctx, a.scope, call.Accept)
	case *pb.AttachRequest_Respond:
		return nil, a.s.respond(ctx, a.scope, call.Respond, socket, deliver)
	case *pb.AttachRequest_Bind:
		return nil, a.bind(ctx, id, call.Bind)
	case *pb.AttachRequest_Restore:
		return nil, a.restore(id, call.Restore)
	case *pb.AttachRequest_Listen:
		return nil, a.s.listen(ctx, a.scope, call.Listen, socket, listenerClient{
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

// handOff gives the client an established connection.
func (a *attachment) handOff(id uint64, e *entry, link *backend.Link, start time.Time) error {
	r, err := a.s.establish(e, link, a.handedOff(e))
	if err != nil {
		link.Socket.Close()
		return err
	}
	m := rpc.Handoff(r.message(a.scope.uid), &link.Handover)
	m.ElapsedUs = rpc.Micros(time.Since(start))
	err = a.pass(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Handoff{Handoff: m}}, link.Socket)
	if err != nil {
		a.s.table.end(e, pb.Kind_KIND_HANDED_OFF, err)
	}
	return err
}

// handedOff returns the state of a connection that only its owner can close.
func (a *attachment) handedOff(e *entry) state {
	ask := func() { a.send(&pb.AttachResponse{Event: &pb.AttachResponse_Disconnect{Disconnect: e.id}}) }
	var asking atomic.Bool
	return state{kind: pb.Kind_KIND_HANDED_OFF, stop: func(error) {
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
	if err := a.scope.authorize(spec.Local.Port(), &spec.SocketOptions); err != nil {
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
	return a.pass(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Bound{Bound: rpc.AddrPort(addr)}}, socket)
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
	st.info, st.handover = link.Info, link.Handover
	if _, err := a.s.table.become(e, st, pb.EventType_EVENT_TYPE_UNSPECIFIED); err != nil {
		a.s.table.end(e, pb.Kind_KIND_CONNECTING, err)
		return err
	}
	a.send(&pb.AttachResponse{CallId: id, Event: &pb.AttachResponse_Restored{Restored: e.id}})
	return nil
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
