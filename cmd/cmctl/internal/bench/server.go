package bench

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// idleLimit is how long a client may hold memory without using it.
const idleLimit = 30 * time.Second

// A Server is the far end of any number of runs, within a budget of memory.
type Server struct {
	budget  int64
	memory  *semaphore.Weighted
	timeout time.Duration
}

// NewServer returns a server whose runs together use at most memory bytes, and
// which gives each handshake the time limit.
func NewServer(memory int, timeout time.Duration) *Server {
	return &Server{int64(memory), semaphore.NewWeighted(int64(memory)), timeout}
}

// Serve answers req, with p for all but the queue pair and the private data.
// It returns when the run or ctx is over. A set-up that ctx ends is no failure.
func (srv *Server) Serve(ctx context.Context, req *cm.Request, p cm.Params) (Plan, error) {
	plan, peer, err := decodeRequest(req.PrivateData())
	if err != nil {
		return plan, refuse(req, cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, "%w", err))
	}
	need := plan.serverMemory()
	if !srv.memory.TryAcquire(need) {
		const mib = 1 << 20
		others := ""
		if need <= srv.budget {
			others = ", which other runs are using"
		}
		return plan, refuse(req, cmerr.New(cmerr.Limit, cmerr.PhaseHandshake,
			"the run needs %d MiB and bench serve has --max-memory %d MiB%s", (need+mib-1)/mib, srv.budget/mib, others))
	}
	defer srv.memory.Release(need)

	if plan.Kind == Connect {
		conn, err := srv.accept(ctx, req, p, transport.Remote{})
		if err != nil {
			return plan, unlessCanceled(err)
		}
		return plan, conn.Close()
	}
	s, err := newSession(plan, true)
	if err != nil {
		return plan, refuse(req, err)
	}
	s.peer, p.QP = peer, s.qp
	if _, err = srv.accept(ctx, req, p, s.local()); err != nil {
		return plan, unlessCanceled(s.close(err))
	}
	go s.watch(ctx, idleLimit, 0)
	// Closed is what "cmctl conns close" gives.
	if err = s.serve(); errors.Is(err, io.EOF) || errors.Is(err, cmerr.Closed) {
		err = nil
	}
	return plan, s.close(err)
}

func unlessCanceled(err error) error {
	if errors.Is(err, cmerr.Canceled) {
		return nil
	}
	return err
}

// refuse rejects req with the text of why, and returns why.
func refuse(req *cm.Request, why error) error {
	_ = req.Reject([]byte(why.Error())) // fails only if the request has expired
	return why
}

func (srv *Server) accept(ctx context.Context, req *cm.Request, p cm.Params, region transport.Remote) (conn *cm.Conn, err error) {
	if p.PrivateData, err = encodeReply(region); err != nil {
		return nil, refuse(req, err)
	}
	ctx, cancel := context.WithTimeout(ctx, srv.timeout)
	defer cancel()
	return req.Accept(ctx, p)
}

// serve plays the server's part until the connection ends.
func (s *session) serve() error {
	switch {
	case s.Op == Read:
		return s.await(1) // the engine answers Reads; nothing completes until the end
	case s.Kind == Latency:
		return s.echo()
	case s.Op == Send:
		return s.absorbSends()
	default:
		return s.absorbWrites()
	}
}
