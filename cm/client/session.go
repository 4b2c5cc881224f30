package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

const (
	// endedDelay is how long news of a connection's end waits for a call to
	// travel with, which saves the daemon a wake-up.
	endedDelay = 5 * time.Millisecond
	// maxUnsent bounds the calls that wait for a daemon that has stopped reading.
	maxUnsent = 1 << 16
	// leaveTimeout is how long closing waits for the daemon to free what it holds.
	leaveTimeout = time.Second
)

// An answer is what a call gets: a message, or the reason that none will come.
type answer struct {
	*pb.AttachResponse
	socket  rpc.Passed // with bound and handoff
	request *request   // with request
	err     error      // with failed, or alone
}

// A session is one Attach call. Three goroutines serve it: one writes, one
// reads the stream, and one reads the connection for descriptors.
type session struct {
	*channel
	stream   grpc.BidiStreamingClient[pb.AttachRequest, pb.AttachResponse]
	passer   *rpc.Passer
	registry *backend.Registry // holds the sockets of discarded hand-offs
	onPort   func(*pb.WatchEventsResponse)

	wake    chan struct{} // the writer has work
	done    chan struct{} // closed once err is set
	running sync.WaitGroup

	mu         sync.Mutex // guards the fields below
	err        error      // why the session is over
	leaving    bool       // the writer is to close its side
	lastCall   uint64
	unsent     []outgoing
	ended      []*pb.Ended
	endedTimer *time.Timer             // wakes the writer for ended
	calls      map[uint64]func(answer) // a function must not block
	requests   map[uint64]*request
	trackers   map[uint64]*tracker
}

type outgoing struct {
	m      *pb.AttachRequest
	socket backend.Socket // or nil
}

// attach opens a session, which start then sets going, and returns the ports.
func attach(ctx context.Context, socket string, registry *backend.Registry) (*session, []*pb.Port, error) {
	ch, err := openChannel(ctx, socket)
	if err != nil {
		return nil, nil, err
	}
	s := &session{
		channel:  ch,
		registry: registry,
		wake:     make(chan struct{}, 1),
		done:     make(chan struct{}),
		calls:    map[uint64]func(answer){},
		requests: map[uint64]*request{},
		trackers: map[uint64]*tracker{},
	}
	stop := context.AfterFunc(ctx, ch.close)
	ports, err := s.greet(ctx)
	if !stop() && err == nil {
		err = ch.gaveUp(ctx.Err())
	}
	if err != nil {
		s.close()
		if s.passer != nil {
			s.passer.Close()
		}
		return nil, nil, err
	}
	return s, ports, nil
}

func (s *session) greet(ctx context.Context) (_ []*pb.Port, err error) {
	if s.stream, err = pb.NewHandoffServiceClient(s.channel).Attach(metadata.AppendToOutgoingContext(context.Background(), rpc.AnswersInspect, "1")); err != nil {
		return nil, s.explain(ctx, err)
	}
	m, err := s.stream.Recv()
	if err != nil {
		return nil, s.explain(ctx, err)
	}
	conn, err := dialSocket(ctx, s.socket)
	if err != nil {
		return nil, err
	}
	s.passer = &rpc.Passer{UnixConn: conn}
	if _, err := conn.Write(append([]byte(rpc.Preface), m.GetToken()...)); err != nil {
		return nil, s.lost(err)
	}
	if m, err = s.stream.Recv(); err != nil {
		return nil, s.explain(ctx, err)
	}
	return m.GetAttached().GetPorts(), nil
}

func (s *session) start(onPort func(*pb.WatchEventsResponse)) {
	s.onPort = onPort
	s.endedTimer = time.AfterFunc(endedDelay, s.wakeWriter)
	s.running.Go(s.write)
	s.running.Go(s.readStream)
	s.running.Go(s.readSockets)
}

// fail ends the session, and with it every call and unanswered request.
func (s *session) fail(err error) {
	s.mu.Lock()
	if s.err != nil {
		s.mu.Unlock()
		return
	}
	if s.leaving {
		err = backend.ManagerClosed(cmerr.PhaseDaemon)
	}
	calls, requests, unsent := s.calls, s.requests, s.unsent
	s.err, s.calls, s.requests, s.trackers, s.unsent, s.ended = err, nil, nil, nil, nil, nil
	s.mu.Unlock()

	close(s.done)
	s.close()
	// Closing would end the connections whose sockets are still on their way. This
	// fails further sends in both directions, and readSockets takes what is queued.
	_ = s.passer.CloseRead()
	_ = s.passer.CloseWrite()
	for _, out := range unsent {
		rpc.CloseSocket(out.socket)
	}
	for _, r := range requests {
		r.expire(err)
	}
	for _, deliver := range calls {
		deliver(answer{err: err})
	}
}

// leave sends what is unsent, lets the daemon free the rest, and ends the session.
func (s *session) leave() {
	s.mu.Lock()
	s.leaving = true
	s.mu.Unlock()
	s.wakeWriter()
	select {
	case <-s.done:
	case <-time.After(leaveTimeout):
		s.fail(nil)
	}
	s.running.Wait()
}

func (s *session) wakeWriter() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// begin starts a call, with a socket if it has one, and returns its id.
// deliver gets each of its answers. With nil, they are dropped.
func (s *session) begin(m *pb.AttachRequest, socket backend.Socket, deliver func(answer)) uint64 {
	s.mu.Lock()
	err := s.err
	if len(s.unsent) >= maxUnsent {
		err = cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "the daemon at %s has not read the last %d calls", s.socket, maxUnsent)
	}
	s.lastCall++
	m.CallId, m.WithSocket = s.lastCall, socket != nil
	id := m.CallId
	if err == nil {
		s.unsent = append(s.unsent, outgoing{m, socket})
		if deliver != nil {
			s.calls[id] = deliver
		}
	}
	s.mu.Unlock()
	if err == nil {
		s.wakeWriter()
		return id
	}
	rpc.CloseSocket(socket)
	if deliver != nil {
		deliver(answer{err: err})
	}
	return id
}

// cancel asks the daemon to end a call. The call still gets its last answer.
func (s *session) cancel(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls[id] != nil {
		m := &pb.AttachRequest{CallId: id, Call: &pb.AttachRequest_Cancel{Cancel: &pb.Cancel{}}}
		s.unsent = append(s.unsent, outgoing{m: m})
		s.wakeWriter()
	}
}

// noteEnded tells the daemon, soon, that a handed-off connection has ended.
func (s *session) noteEnded(id uint64, cause error) {
	end := &pb.Ended{Id: id, Error: rpc.Error(rpc.Failure(cause))}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	delete(s.trackers, id)
	if s.ended = append(s.ended, end); len(s.ended) == 1 {
		s.endedTimer.Reset(endedDelay)
	}
}

func (s *session) write() {
	var batch []outgoing
	for {
		select {
		case <-s.wake:
		case <-s.done:
			return
		}
		clear(batch)
		s.mu.Lock()
		batch, s.unsent = s.unsent, batch[:0]
		ended, leaving := s.ended, s.leaving
		s.ended = nil
		s.endedTimer.Stop()
		s.mu.Unlock()

		// Ends go first, so that they make room within the user's limit.
		const perMessage = 1000 // of about 1 KiB at most
		for len(ended) > perMessage || len(ended) > 0 && (len(batch) == 0 || batch[0].socket != nil) {
			n := min(len(ended), perMessage)
			s.send(outgoing{m: &pb.AttachRequest{Ended: ended[:n]}})
			ended = ended[n:]
		}
		for _, out := range batch {
			out.m.Ended, ended = ended, nil
			s.send(out)
		}
		if leaving {
			_ = s.stream.CloseSend() // it never fails
			return
		}
	}
}

func (s *session) send(out outgoing) {
	if out.socket != nil {
		err := s.passer.Send(nil, out.socket)
		out.socket.Close()
		if err != nil {
			e := cmerr.Wrap(err, cmerr.PhaseDaemon, "cannot pass the socket to the daemon at %s", s.socket)
			if e.Code == cmerr.Reset {
				e.Code = cmerr.NoDaemon
			}
			s.deliver(out.m.CallId, true, answer{err: e})
			return
		}
	}
	_ = s.stream.Send(out.m) // a failure ends the stream, and its reader learns why
}

func (s *session) readStream() {
	for {
		m, err := s.stream.Recv()
		if err != nil {
			if !errors.Is(err, io.EOF) && rpc.StatusError(err) != nil {
				s.fail(cmerr.New(cmerr.NoDaemon, cmerr.PhaseDaemon, "the daemon at %s has let this client go: %w", s.socket, rpc.StatusError(err)))
			}
			s.fail(s.lost(err))
			return
		}
		s.dispatch(m)
	}
}

func (s *session) dispatch(m *pb.AttachResponse) {
	a, last := answer{AttachResponse: m}, true
	switch event := m.Event.(type) {
	case *pb.AttachResponse_Port:
		s.onPort(event.Port)
		return
	case *pb.AttachResponse_Expired:
		if r := s.takeRequest(event.Expired.GetId()); r != nil {
			r.expire(rpc.ErrorOf(event.Expired.GetError()))
		}
		return
	case *pb.AttachResponse_Disconnect:
		s.mu.Lock()
		t := s.trackers[event.Disconnect]
		s.mu.Unlock()
		if t != nil { // otherwise its socket is still on the way, and the daemon asks again
			t.askToClose()
		}
		return
	case *pb.AttachResponse_Inspect:
		go s.answerInspect(event.Inspect.GetIds()) // the daemon asks one question at a time
		return
	case *pb.AttachResponse_Failed:
		a.err = rpc.ErrorOf(event.Failed.GetError())
	case *pb.AttachResponse_Request:
		a.request, last = s.newRequest(event.Request), false
	case *pb.AttachResponse_Listening, *pb.AttachResponse_Dropped:
		last = false
	}
	s.deliver(m.CallId, last, a)
}

func (s *session) readSockets() {
	defer s.passer.Close()
	for {
		m := new(pb.AttachResponse)
		socket, err := s.passer.Receive(m)
		if err != nil {
			// The stream's end, which follows at once, says more.
			select {
			case <-s.done:
			case <-time.After(leaveTimeout):
				s.fail(s.lost(err))
			}
			return
		}
		a := answer{AttachResponse: m, socket: socket}
		if socket == nil {
			a.err = errNoDescriptor
			s.discard(a, a.err)
		}
		s.deliver(m.CallId, true, a)
	}
}

// deliver gives a call an answer, which may be its last.
func (s *session) deliver(id uint64, last bool, a answer) {
	s.mu.Lock()
	deliver := s.calls[id]
	if last {
		delete(s.calls, id)
	}
	s.mu.Unlock()
	if deliver != nil {
		deliver(a)
	} else {
		s.discard(a, context.Canceled)
	}
}

// forget drops a call's further answers.
func (s *session) forget(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, id)
}

// discard frees whatever an answer holds.
func (s *session) discard(a answer, cause error) {
	h := a.GetHandoff()
	if h != nil && a.socket != nil {
		var d rpc.Decoder
		link := d.Handoff(h)
		link.Socket = a.socket
		s.registry.Abandon(&link, cause)
	} else {
		rpc.CloseSocket(a.socket)
	}
	if h != nil {
		s.noteEnded(h.GetConnection().GetId(), cause)
	}
	if a.request != nil {
		a.request.drop()
	}
}
