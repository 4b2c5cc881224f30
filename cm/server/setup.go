package server

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/internal/mpa"
)

// This file holds the set-up that hosted and handed-off connections share. Each
// function that is given a socket owns it, and closes it on failure.

// connect makes a connection. Its entry is CONNECTING, for the caller to establish.
func (s *Server) connect(j *job, sc *scope, m *pb.Connect, bound backend.Socket) (*entry, backend.Link, error) {
	var d rpc.Decoder
	spec := d.Connect(m)
	spec.Bound = bound
	err := d.Err()
	if err == nil {
		err = s.authorize(sc.caller, portToClaim(spec.Local, bound), &spec.SocketOptions)
	}
	if err != nil {
		rpc.CloseSocket(bound)
		return nil, backend.Link{}, err
	}
	return s.setUp(j, sc, spec.Remote, bound, func() (backend.Link, error) { return s.backend.Connect(j.ctx, spec) })
}

// portToClaim returns the port that the daemon would bind, or 0.
func portToClaim(local netip.AddrPort, bound backend.Socket) uint16 {
	switch {
	case bound == nil:
		return local.Port()
	case namespaceOf(bound) == 0:
		// It may have been bound in a namespace where any port is the caller's,
		// and a fallback would bind that port again in ours.
		return portOf(bound)
	default:
		return 0
	}
}

// initiate is connect on a connected socket.
func (s *Server) initiate(j *job, sc *scope, m *pb.Initiate, socket backend.Socket) (*entry, backend.Link, error) {
	var d rpc.Decoder
	offer := d.Offer(m.GetOffer())
	if d.Err() != nil {
		rpc.CloseSocket(socket)
		return nil, backend.Link{}, d.Err()
	}
	return s.setUp(j, sc, netip.AddrPort{}, socket, func() (backend.Link, error) { return s.backend.Initiate(j.ctx, socket, offer) })
}

// setUp runs work, which takes the socket, as a new entry.
func (s *Server) setUp(j *job, sc *scope, remote netip.AddrPort, socket backend.Socket, work func() (backend.Link, error)) (*entry, backend.Link, error) {
	e, err := s.table.add(sc, state{kind: pb.Kind_KIND_CONNECTING, remote: remote, stop: j.stop})
	if err != nil {
		rpc.CloseSocket(socket)
		return nil, backend.Link{}, err
	}
	link, err := work()
	return e, link, s.endIfFailed(j, e, err)
}

// endIfFailed ends e if its set-up has failed with err, and returns the failure.
func (s *Server) endIfFailed(j *job, e *entry, err error) error {
	if err != nil {
		err = explain(j.ctx, err)
		s.table.end(e, pb.Kind_KIND_CONNECTING, err)
	}
	return err
}

// accept answers a request with yes. Its entry is CONNECTING, for the caller to establish.
func (s *Server) accept(j *job, sc *scope, m *pb.Accept) (*entry, backend.Link, error) {
	var d rpc.Decoder
	offer := d.Offer(m.GetOffer())
	if d.Err() != nil {
		return nil, backend.Link{}, d.Err()
	}
	e, request, err := s.table.claim(sc, m.GetRequestId(), &offer, j.stop)
	if err != nil {
		return nil, backend.Link{}, err
	}
	link, err := request.Accept(j.ctx, offer)
	return e, link, s.endIfFailed(j, e, err)
}

// establish makes a CONNECTING entry a connection, whose kind and means of
// stopping are in st.
func (s *Server) establish(e *entry, link *backend.Link, st state) (record, error) {
	st.local, st.remote, st.link = link.Info.Local, link.Info.Remote, link
	r, err := s.table.become(e, st, pb.EventType_EVENT_TYPE_ESTABLISHED)
	if err != nil {
		s.table.end(e, pb.Kind_KIND_CONNECTING, err)
	}
	return r, err
}

// reject answers a request with no.
func (s *Server) reject(c *caller, m *pb.RejectRequest) error {
	var d rpc.Decoder
	offer := d.Offer(m.GetOffer())
	if d.Err() != nil {
		return d.Err()
	}
	e, request, err := s.table.claim(&scope{caller: c}, m.GetRequestId(), &offer, func(error) {})
	if err != nil {
		return err
	}
	if len(offer.PrivateData) == 0 && e.noMemory.Load() {
		offer.PrivateData = quotaReason(hostedMemory)
	}
	outcome := request.Reject(offer)
	if err = outcome; outcome == nil {
		backend.TraceRejection(request.Info())
		outcome = cmerr.New(cmerr.Rejected, cmerr.PhaseHandshake, "this side rejected the request from %v", request.Info().Remote)
	}
	s.table.end(e, pb.Kind_KIND_CONNECTING, outcome)
	return err
}

// quotaReason tells a peer which limit its request met, and nothing of who uses it.
func quotaReason(r resource) []byte { return []byte(mpa.QuotaReason + resources[r].flag) }

// noteNoMemory records that a user could not accept a request for want of hosted memory.
func (s *Server) noteNoMemory(uid uint32, requestID uint64) {
	if e, _ := s.table.find(requestID, func(sc *scope) bool { return sc.uid == uid }); e != nil {
		e.noMemory.Store(true)
	}
}

// respond awaits a request on a connected socket, and gives it to deliver.
func (s *Server) respond(j *job, sc *scope, socket backend.Socket, deliver func(*pb.Connection)) error {
	var request backend.Request
	e, _, err := s.setUp(j, sc, netip.AddrPort{}, socket, func() (_ backend.Link, err error) {
		request, err = s.backend.Respond(j.ctx, socket)
		return backend.Link{}, err
	})
	if err != nil {
		return err
	}
	return s.present(sc, e, request, true, deliver)
}

// present makes a CONNECTING entry a request, and gives it to deliver. passed
// says that its socket came from the client.
func (s *Server) present(sc *scope, e *entry, request backend.Request, passed bool, deliver func(*pb.Connection)) error {
	// The client is told before the entry goes, so that an answer that crosses
	// the notice fails with the true cause, and not as an unknown id.
	// It has a goroutine of its own, so a slow client holds up no listener.
	delivered := make(chan struct{})
	defer close(delivered)
	expire := func(cause error) {
		<-delivered
		sc.expired(e.id, cause)
		s.table.end(e, pb.Kind_KIND_REQUEST, cause)
	}
	info := request.Info()
	r, err := s.table.become(e, state{
		kind:    pb.Kind_KIND_REQUEST,
		local:   info.Local,
		remote:  info.Remote,
		request: request,
		passed:  passed,
		stop: func(reason error) {
			if request.Reject(backend.Offer{}) == nil { // otherwise it has been answered, or has expired
				go expire(reason)
			}
		},
	}, pb.EventType_EVENT_TYPE_REQUEST)
	if err != nil {
		_ = request.Reject(backend.Offer{})
		s.table.end(e, pb.Kind_KIND_CONNECTING, err)
		return err
	}
	deliver(r.message(sc.uid))
	request.OnExpiry(func(cause error) { go expire(cause) })
	return nil
}

// A listenerClient is told what happens to a listener. The first two may block.
type listenerClient struct {
	listening func(*pb.Listening)
	request   func(*pb.Connection)
	dropped   func(remote netip.AddrPort, err error)
}

// listen runs a listener until it or ctx ends, and returns why. By then the
// address is free again.
func (s *Server) listen(ctx context.Context, sc *scope, m *pb.ListenRequest, bound backend.Socket, client listenerClient) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	e, l, err := s.openListener(ctx, sc, m, bound, stop, client.dropped)
	if err != nil {
		return err
	}
	// The client may be too slow to let the loop below notice the end of ctx.
	var once sync.Once
	finish := func(failure error) {
		once.Do(func() {
			l.Close()
			s.table.end(e, pb.Kind_KIND_LISTENER, failure)
		})
	}
	context.AfterFunc(ctx, func() { finish(nil) })
	defer finish(nil)

	st := state{kind: pb.Kind_KIND_LISTENER, local: l.Addr(), listening: true, stop: stop}
	if _, err := s.table.become(e, st, pb.EventType_EVENT_TYPE_LISTENING); err != nil {
		return err
	}
	client.listening(&pb.Listening{Id: e.id, Local: rpc.AddrPort(l.Addr()), TcpPort: uint32(l.Addr().Port())})
	for {
		request, err := l.Next(ctx)
		switch {
		case err == nil:
			s.admit(sc, request, client)
		case ctx.Err() != nil:
			return ended(ctx)
		default:
			finish(err)
			return err
		}
	}
}

func (s *Server) openListener(ctx context.Context, sc *scope, m *pb.ListenRequest, bound backend.Socket,
	stop func(error), dropped func(netip.AddrPort, error),
) (*entry, backend.Listener, error) {
	var d rpc.Decoder
	spec := d.ListenRequest(m)
	spec.Bound = bound
	spec.OnFailure = backend.TraceDrops(func(remote netip.AddrPort, err error) {
		r := record{owner: sc.identity, since: time.Now(), state: state{kind: pb.Kind_KIND_CONNECTING, remote: remote}}
		s.report(pb.EventType_EVENT_TYPE_FAILED, r, err)
		dropped(remote, err)
	})
	var e *entry
	err := d.Err()
	if err == nil {
		err = s.authorize(sc.caller, portToClaim(spec.Local, bound), &spec.SocketOptions)
	}
	if err == nil {
		e, err = s.table.add(sc, state{kind: pb.Kind_KIND_LISTENER, local: spec.Local, stop: stop})
	}
	if err != nil {
		rpc.CloseSocket(bound)
		return nil, nil, err
	}
	l, err := s.backend.Listen(ctx, spec)
	if err != nil {
		err = explain(ctx, err)
		s.table.end(e, pb.Kind_KIND_LISTENER, err)
	}
	return e, l, err
}

// admit passes a listener's request on, or rejects it if its user has no room.
func (s *Server) admit(sc *scope, request backend.Request, client listenerClient) {
	remote := request.Info().Remote
	st := state{kind: pb.Kind_KIND_CONNECTING, remote: remote, stop: func(error) {}}
	e, err := s.table.add(sc, st)
	if err == nil {
		_ = s.present(sc, e, request, false, client.request) // it fails only as the call ends
		return
	}
	var offer backend.Offer
	if errors.Is(err, cmerr.Limit) {
		offer.PrivateData = quotaReason(connections)
	}
	_ = request.Reject(offer)
	err = cmerr.Wrap(err, cmerr.PhaseDaemon, "the request from %v was rejected", remote)
	s.report(pb.EventType_EVENT_TYPE_FAILED, record{owner: sc.identity, since: time.Now(), state: st}, err)
	client.dropped(remote, err)
}
