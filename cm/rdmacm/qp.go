package rdmacm

import (
	"cmp"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// defaultPD is shared by all ids, as librdmacm's is by all those on a device.
// Ported programs count on it when they register a buffer once for many peers.
var defaultPD = sync.OnceValue(transport.NewPD)

// cqSize is only where a supplied CQ starts, since it grows as needed.
const cqSize = 16

var callCreateQP = call{"CreateQP", cmerr.PhaseHandshake, []state{idle, busy, bound, addrResolved, routeResolved, requested}}

// CreateQP gives the ID a queue pair, which takes receives at once and is
// connected by [ID.Connect] or [ID.Accept]. A nil pd means [ID.PD]. A new CQ is
// supplied for each one that config leaves out.
func (id *ID) CreateQP(pd *transport.PD, config transport.QPConfig) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if err := id.check(callCreateQP); err != nil {
		return err
	}
	if id.qp != nil {
		return cmerr.New(cmerr.Invalid, callCreateQP.phase, "CreateQP: the id already has a queue pair")
	}
	var supplied []*transport.CQ
	for _, cq := range []**transport.CQ{&config.SendCQ, &config.RecvCQ} {
		if *cq == nil {
			*cq = transport.NewCQ(cqSize)
			supplied = append(supplied, *cq)
		}
	}
	qp, err := cmp.Or(pd, id.pd).NewQP(config)
	if err != nil {
		return err
	}
	id.pd, id.qp, id.sendCQ, id.recvCQ = qp.PD(), qp, config.SendCQ, config.RecvCQ
	id.supplied = supplied
	return nil
}

// DestroyQP closes the ID's queue pair, if it has one, and so its connection.
// What was sent is delivered first, within the queue pair's CloseTimeout, and
// the remaining work is flushed. CQs that [ID.CreateQP] supplied are closed,
// which wakes whoever waits on them. [ID.Destroy] calls it.
func (id *ID) DestroyQP() {
	id.mu.Lock()
	qp, supplied := id.qp, id.supplied
	id.qp, id.supplied = nil, nil
	id.mu.Unlock()
	if qp != nil {
		_ = qp.Close() // EventDisconnected carries the outcome
	}
	for _, cq := range supplied {
		cq.Close()
	}
}

// QP returns the queue pair from [ID.CreateQP], or nil. An ID that is connected
// without one, and without [ConnParam.QP], gets a queue pair for blocking calls
// when it is established.
func (id *ID) QP() *transport.QP { return locked(id, &id.qp) }

// PD returns the protection domain given to [ID.CreateQP] or [CreateEP]. The
// default is one that all ids in the process share, so the peer of any of them
// can reach a region whose STag it knows.
func (id *ID) PD() *transport.PD { return locked(id, &id.pd) }

// SendCQ returns the CQ of the send queue that [ID.CreateQP] made, or nil.
func (id *ID) SendCQ() *transport.CQ { return locked(id, &id.sendCQ) }

// RecvCQ returns the CQ of the receive queue that [ID.CreateQP] made, or nil.
func (id *ID) RecvCQ() *transport.CQ { return locked(id, &id.recvCQ) }
