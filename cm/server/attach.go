package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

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
	// workerIdleTimeout is how long a worker waits for the client's next call.
	workerIdleTimeout = 100 * time.Millisecond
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
	questions   questions

	idle chan call // on which workers wait; closed when no more calls will come

	// sendMu serialises stream.Send. It is also a barrier: receive passes through
	// it after each call, and so stops reading while a send is blocked.
	sendMu sync.Mutex

	mu    sync.Mutex      // guards calls
	calls map[uint64]*job // the open calls
}

// Attach serves a Go manager. Everything that can block on the client runs in
// other goroutines, which returning from here releases.
func (h *handoffService) Attach(stream grpc.BidiStreamingServer[pb.AttachRequest, pb.AttachResponse]) error {
	a := &attachment{s: h.s, stream: stream, joined: make(chan struct{}), idle: make(chan call), calls: map[uint64]*job{}}
	a.scope = &scope{caller: callerOf(stream.Context()), expired: a.expired}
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
	var t token
	if _, err := io.ReadFull(conn, t[:]); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.waiting[t]
	// A user who is at the limit on clients may still finish attaching.
	if a == nil || a.scope.uid != c.uid || errors.Is(c.refusal, cmerr.Permission) {
		return invalid("the token is not that of a call by user %d", c.uid)
	}
	if c.unaffordable {
		a.fail(c.refusal)
		return c.refusal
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

// pass sends m with a socket. If that succeeds it closes the daemon's copy, which
// would otherwise hide the owner's close from the peer.
func (a *attachment) pass(m *pb.AttachResponse, socket backend.Socket) error {
	if err := a.passer.Send(m, socket); err != nil {
		return cmerr.Wrap(err, cmerr.PhaseDaemon, "cannot pass the socket to process %d", a.scope.pid)
	}
	socket.Close()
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
	defer close(a.idle)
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
		a.sendMu.Unlock() //nolint:staticcheck // the wait is the purpose
	}
}

// dispatch returns an error only if the stream cannot go on.
func (a *attachment) dispatch(m *pb.AttachRequest) error {
	for _, end := range m.Ended {
		if e, _ := a.s.table.find(end.GetId(), func(sc *scope) bool { return sc == a.scope }); e != nil {
			a.s.table.end(e, pb.Kind_KIND_HANDED_OFF, rpc.ErrorOf(end.GetError()))
		}
	}
	if m.Inspected != nil {
		a.questions.answer(m.Inspected)
	}
	if err := checkSocketUse(m); err != nil {
		return err
	}
	if m.Call == nil {
		return nil
	}
	a.mu.Lock()
	j, open := a.calls[m.CallId]
	a.mu.Unlock()
	switch {
	case m.GetCancel() != nil:
		if open {
			j.stop(nil)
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
		// A fallback binds the socket's address again, in the daemon's namespace,
		// where the caller may have no right to it.
		if ns := namespaceOf(file); m.GetConnect() != nil && ns != 0 && ns != a.s.gate.own {
			file.Close()
			a.failed(m.CallId, nil, cmerr.New(cmerr.Permission, cmerr.PhaseBind, "the bound socket belongs to another network namespace than the daemon's"))
			return nil
		}
		socket = file
	}
	c := call{m: m, socket: socket}
	if m.GetListen() != nil { // which has no time limit
		c.job = newListenJob(a.ctx)
	} else {
		c.job, c.fault = a.s.newJob(a.ctx, cmp.Or(m.GetConnect().GetTimeoutUs(), m.GetAccept().GetTimeoutUs(),
			m.GetInitiate().GetTimeoutUs(), m.GetRespond().GetTimeoutUs()))
	}
	// A call is kept for as long as it lasts, and counts only as a connection or a listener.
	m.Ended, m.Inspected = nil, nil
	if size := proto.Size(m); size > callBuffer {
		c.m, c.fault = &pb.AttachRequest{CallId: m.CallId}, invalid("call %d has %d bytes, and the most is %d", m.CallId, size, callBuffer)
	}
	a.mu.Lock()
	a.calls[m.CallId] = c.job
	a.mu.Unlock()
	select {
	case a.idle <- c:
	default:
		go a.work(c)
	}
	return nil
}
