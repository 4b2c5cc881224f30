package local

import (
	"cmp"
	"net/netip"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/wire"
)

// depth returns the number that an offer's IRD or ORD stands for.
func depth(offered int) int {
	return max(cmp.Or(offered, backend.DefaultReads), 0)
}

// unstatedIRD returns the IRD for a peer that was never told ours, and so may
// assume the usual one.
func unstatedIRD(ird int) int {
	if ird == 0 {
		return 0
	}
	return max(ird, backend.DefaultReads)
}

// best returns the most preferred kind in a set, or zero if it is empty.
func best(set backend.Nop) backend.Nop { return set & -set }

// offeredNops returns the kinds that a request made from o names.
func offeredNops(o *backend.Offer) backend.Nop {
	if !o.Enhanced() {
		return backend.NopNone
	}
	return cmp.Or(o.Nop, backend.NopAll)
}

func requestFor(o *backend.Offer) wire.MPAFrame {
	f := wire.MPAFrame{Revision: 1, CRC: !o.NoCRC, Markers: o.Markers, PrivateData: o.PrivateData}
	if !o.Enhanced() {
		return f
	}
	f.Revision, f.Enhanced = 2, true
	f.IRD, f.ORD = uint16(depth(o.IRD)), uint16(depth(o.ORD))
	nops := offeredNops(o)
	nameNops(&f, nops)
	if best(nops) == backend.NopRead {
		// Linux picks the Read nop unless Write is offered, and does not raise
		// its IRD to admit it.
		f.ORD = max(f.ORD, 1)
	}
	return f
}

// replyTo answers in kind: the same revision, and enhanced only if the request
// was (RFC 6581, section 10).
func replyTo(request *backend.Peer, o *backend.Offer, nop backend.Nop, ird, ord int) wire.MPAFrame {
	f := wire.MPAFrame{
		Reply:       true,
		Revision:    uint8(request.Revision),
		CRC:         !o.NoCRC || request.CRC, // Linux gives up unless its wish is repeated
		Markers:     o.Markers,
		PrivateData: o.PrivateData,
	}
	if !request.Enhanced {
		return f
	}
	f.Enhanced, f.IRD, f.ORD = true, uint16(ird), uint16(ord)
	if request.ORD == wire.MPAManualDepth {
		f.IRD = wire.MPAManualDepth
	}
	if request.IRD == wire.MPAManualDepth {
		f.ORD = wire.MPAManualDepth
	}
	nameNops(&f, nop)
	return f
}

func nameNops(f *wire.MPAFrame, set backend.Nop) {
	f.PeerToPeer = set != backend.NopNone
	f.WriteRTR, f.ReadRTR, f.SendRTR = set&backend.NopWrite != 0, set&backend.NopRead != 0, set&backend.NopSend != 0
}

// peerFrom describes a received frame. Its Nop is zero if the frame asks for
// peer-to-peer mode and names no kind.
func peerFrom(f *wire.MPAFrame) backend.Peer {
	p := backend.Peer{
		PrivateData: f.PrivateData,
		Revision:    int(f.Revision),
		Enhanced:    f.Enhanced,
		IRD:         int(f.IRD),
		ORD:         int(f.ORD),
		CRC:         f.CRC,
		Markers:     f.Markers,
	}
	for i, named := range [...]bool{f.WriteRTR, f.ReadRTR, f.SendRTR, !f.PeerToPeer} {
		if named {
			p.Nop |= backend.NopWrite << i
		}
	}
	return p
}

func rejection(remote netip.AddrPort, reply *backend.Peer) error {
	err := cmerr.New(cmerr.Rejected, cmerr.PhaseHandshake, "%v rejected the connection", remote)
	err.Reject = &cmerr.Reject{PrivateData: reply.PrivateData, Enhanced: reply.Enhanced, IRD: reply.IRD, ORD: reply.ORD}
	return err
}

// agreeOnFraming turns CRCs on if either side asks, and markers towards each
// side that asks (RFC 5044, section 7.1.1).
func (m *machine) agreeOnFraming() {
	h := &m.handover
	h.CRC, h.MarkersIn, h.MarkersOut = !m.offer.NoCRC || m.peer.CRC, m.offer.Markers, m.peer.Markers
	m.tx = wire.Stream{CRC: h.CRC, Markers: h.MarkersOut}
	m.rx = wire.Stream{CRC: h.CRC, Markers: h.MarkersIn}
}

// nopFor returns the one kind that a reply names: the best that is shared, or
// else the best of our own (RFC 6581, section 9.2).
func nopFor(o *backend.Offer, request *backend.Peer) backend.Nop {
	if request.Nop == backend.NopNone {
		return backend.NopNone
	}
	own := cmp.Or(o.Nop&backend.NopAll, backend.NopAll)
	return best(cmp.Or(own&request.Nop, own))
}

// responderDepths follows RFC 6581, section 9.1. An IRD of all ones is above
// every ORD, so it leaves ours as it was.
func responderDepths(o *backend.Offer, request *backend.Peer, nop backend.Nop) (ird, ord int) {
	ird, ord = depth(o.IRD), depth(o.ORD)
	if request.Enhanced {
		ord = min(ord, request.IRD)
	} else {
		ird = unstatedIRD(ird)
	}
	if nop == backend.NopRead {
		ird = max(ird, 1)
	}
	return ird, ord
}

// adoptDepths fits the initiator's depths to the reply (RFC 6581, section
// 9.1). IRD can always be raised, unless the application allows no Reads.
func (m *machine) adoptDepths() bool {
	h, reply := &m.handover, &m.peer
	h.IRD, h.ORD = depth(m.offer.IRD), depth(m.offer.ORD)
	if !reply.Enhanced {
		h.IRD = unstatedIRD(h.IRD)
		return true
	}
	h.ORD = min(h.ORD, reply.IRD)
	switch {
	case reply.ORD == wire.MPAManualDepth:
	case h.IRD == 0 && reply.ORD > 0:
		m.terminate(wire.InsufficientIRD, cmerr.New(cmerr.Terminated, cmerr.PhaseHandshake,
			"%v wants to issue %d RDMA Reads at once, and this side allows none", m.remote, reply.ORD))
		return false
	default:
		h.IRD = max(h.IRD, reply.ORD)
	}
	return true
}

// chooseNop picks the initiator's nop from the reply (RFC 6581, section 9.2).
// A responder that ignores peer-to-peer mode is taken as it is, unless the nop
// is required.
func (m *machine) chooseNop() bool {
	offered, named := offeredNops(&m.offer), m.peer.Nop
	usable := offered & named
	if m.peer.IRD == 0 {
		usable &^= backend.NopRead
	}
	var err *cmerr.Error
	switch {
	case named == backend.NopNone && !m.offer.RequireNop:
		m.nop = backend.NopNone
		return true
	case usable != 0:
		m.nop = best(usable)
		return true
	case named == backend.NopNone:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v does not use peer-to-peer mode, and a nop is required", m.remote)
	case named == 0:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v expects a nop but names no kind", m.remote)
	case offered&named != 0:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v expects a read nop but allows no Reads", m.remote)
	default:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "no nop in common with %v: it takes %v, and this side offered %v", m.remote, named, offered)
	}
	m.terminate(wire.NoSharedNop, err)
	return false
}

// holdFirstSend applies the first-message rule to a responder that gets no nop
// (RFC 5044, section 7.1.2).
func (m *machine) holdFirstSend() {
	if m.offer.SendFirst {
		m.handover.FirstSendDelay = cmp.Or(m.offer.SendFirstDelay, backend.DefaultSendFirstDelay)
	} else {
		m.handover.AwaitFirstFPDU = true
	}
}
