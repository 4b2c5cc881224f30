package cm

import (
	"cmp"
	"context"
	"errors"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/transport"
)

// begin starts a set-up. Its context ends when the manager closes, and has a
// deadline even if ctx has none. The caller must end the call.
func (m *Manager) begin(ctx context.Context) (context.Context, *backend.Call) {
	limit := backend.DefaultSetupTimeout
	if _, ok := ctx.Deadline(); ok {
		limit = 0
	}
	call := new(backend.Call)
	return m.registry.Begin(ctx, call, limit), call
}

// explain returns err, unless it is a cancellation and the manager has closed.
func (m *Manager) explain(err error) error {
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Code == cmerr.Canceled {
		return cmp.Or(m.registry.Check(e.Phase), err)
	}
	return err
}

// establish gives the link that call has made to the queue pair that p asks for.
func (m *Manager) establish(call *backend.Call, link *backend.Link, p *Params) (*Conn, error) {
	qp, err := p.queuePair()
	if err != nil {
		m.registry.Abandon(link, err)
		return nil, call.TraceFailure(&link.Info, link.Handover.Passive, "", err)
	}
	if err := call.Start(link, qp); err != nil {
		if p.QP == nil {
			qp.Abort(err)
		}
		return nil, call.TraceFailure(&link.Info, link.Handover.Passive, "", err)
	}
	if link.Tracker != nil {
		link.Tracker.Started(qp)
	}
	return &Conn{qp: qp, info: infoOf(link)}, nil
}

// queuePair returns p's queue pair, or a default one.
func (p *Params) queuePair() (*transport.QP, error) {
	switch {
	case p.QP != nil:
		return p.QP, nil
	case p.PD != nil:
		return p.PD.NewQP(transport.QPConfig{})
	default:
		return transport.NewPD().NewQP(transport.QPConfig{})
	}
}
