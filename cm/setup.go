package cm

import (
	"context"
	"errors"
	"slices"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/deadline"
	"github.com/warpcm/warpcm/internal/qphook"
	"github.com/warpcm/warpcm/transport"
)

// A setUp is a call in progress, which must hear of its manager's close and of
// ports that vanish before it has a connection.
type setUp struct {
	manager   *Manager
	ctx       deadline.Context
	lostPorts []int // by index; guarded by manager.starting
}

// begin starts a set-up. Its context ends when the manager closes, and has a
// deadline even if ctx has none. The caller must call end.
func (m *Manager) begin(ctx context.Context) (context.Context, *setUp) {
	s := &setUp{manager: m}
	limit := backend.DefaultSetupTimeout
	if _, ok := ctx.Deadline(); ok {
		limit = 0
	}
	s.ctx.Begin(ctx, limit)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		s.ctx.Cancel(nil)
	}
	m.setUps[s] = struct{}{}
	return &s.ctx, s
}

func (s *setUp) end() {
	s.ctx.Cancel(nil)
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	delete(s.manager.setUps, s)
}

// explain returns err, unless it is a cancellation and the manager has closed.
func (s *setUp) explain(err error) error {
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok || e.Code != cmerr.Canceled {
		return err
	}
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	if s.manager.closed {
		return backend.ManagerClosed(e.Phase)
	}
	return err
}

// establish gives link's socket to the queue pair that p asks for.
func (s *setUp) establish(link *backend.Link, p *Params) (*Conn, error) {
	c := &Conn{manager: s.manager, qp: p.QP, tracker: link.Tracker, info: infoOf(link)}
	if err := s.start(c, link, p.PD); err != nil {
		(*observer)(c).Ended(err)
		return nil, err
	}
	if c.tracker != nil {
		c.tracker.OnDisconnect(func(cause error) { go c.disconnect(cause) })
	}
	return c, nil
}

// start starts c's queue pair and makes c known to the manager, as one step.
// So the manager ends every queue pair that it has started, and no other.
func (s *setUp) start(c *Conn, link *backend.Link, pd *transport.PD) error {
	m := s.manager
	m.starting.RLock()
	if err := s.prepare(c, pd); err != nil {
		m.starting.RUnlock()
		link.Abandon()
		return err
	}
	defer m.starting.RUnlock()
	link.Handover.Peer = link.Info.Remote
	if err := c.qp.Start(link.Socket, link.Handover); err != nil {
		if taken := c.checkQP(); taken != nil {
			return taken
		}
		return err
	}
	m.mu.Lock()
	m.conns[c] = struct{}{}
	m.mu.Unlock()
	qphook.Observe(c.qp, (*observer)(c))
	return nil
}

// prepare makes sure that c can be started. The caller holds manager.starting.
func (s *setUp) prepare(c *Conn, pd *transport.PD) (err error) {
	switch {
	case s.manager.closed:
		return backend.ManagerClosed(cmerr.PhaseHandshake)
	case slices.Contains(s.lostPorts, c.info.Path.PortIndex):
		return c.portRemoved()
	case c.qp != nil:
		return c.checkQP()
	case pd == nil:
		pd = transport.NewPD()
	}
	c.qp, err = pd.NewQP(transport.QPConfig{})
	return err
}

// checkQP fails if the caller's queue pair was lost during the handshake. The
// code is not cmerr.Invalid, which promises that nothing was sent.
func (c *Conn) checkQP() error {
	switch c.qp.State() {
	case transport.Unconnected:
		return nil
	case transport.Ended:
		return cmerr.New(cmerr.Closed, cmerr.PhaseHandshake, "the queue pair ended during the set-up with %v", c.info.Remote)
	default:
		return cmerr.New(cmerr.InUse, cmerr.PhaseHandshake, "another connection took the queue pair during the set-up with %v", c.info.Remote)
	}
}
