package mpa

import (
	"cmp"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/wire"
)

// depth returns the number that an offer's IRD or ORD stands for.
func depth(offered int) int {
	return max(cmp.Or(offered, defaultReads), 0)
}

// unstatedIRD returns the IRD for a peer that was never told ours, and so may
// assume the usual one.
func unstatedIRD(ird int) int {
	if ird == 0 {
		return 0
	}
	return max(ird, defaultReads)
}

// best returns the most preferred kind in a set, or zero if it is empty.
func best(set Nop) Nop { return set & -set }

// offeredNops returns the kinds that a request made from o names.
func offeredNops(o *Offer) Nop {
	if !o.Enhanced() {
		return NopNone
	}
	return cmp.Or(o.Nop, NopAll)
}

// requestFor makes the request: enhanced unless o is held to revision 1 (RFC
// 6581, sections 6 and 9).
func requestFor(o *Offer) wire.MPAFrame {
	f := wire.MPAFrame{Revision: 1, CRC: !o.NoCRC, Markers: o.Markers, LargeSegments: o.LargeSegments, PrivateData: o.PrivateData}
	if !o.Enhanced() {
		return f
	}
	f.Revision, f.Enhanced = 2, true
	f.IRD, f.ORD = uint16(depth(o.IRD)), uint16(depth(o.ORD))
	nops := offeredNops(o)
	NameNops(&f, nops)
	if best(nops) == NopRead {
		// Linux picks the Read nop unless Write is offered, and does not raise
		// its IRD to admit it.
		f.ORD = max(f.ORD, 1)
	}
	return f
}

// replyTo answers in kind: the same revision, and enhanced only if the request
// was (RFC 6581, section 10).
func replyTo(request *wire.MPAFrame, o *Offer, nop Nop, ird, ord int) wire.MPAFrame {
	f := wire.MPAFrame{
		Reply:         true,
		Revision:      request.Revision,
		CRC:           !o.NoCRC || request.CRC, // Linux gives up unless its wish is repeated
		Markers:       o.Markers,
		LargeSegments: o.LargeSegments && request.LargeSegments,
		PrivateData:   o.PrivateData,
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
	NameNops(&f, nop)
	return f
}

// NameNops makes f name a set of nops, or with NopNone leave peer-to-peer mode off.
func NameNops(f *wire.MPAFrame, set Nop) {
	f.PeerToPeer = set != NopNone
	f.WriteRTR, f.ReadRTR, f.SendRTR = set&NopWrite != 0, set&NopRead != 0, set&NopSend != 0
}

// NopsOf is the reverse of [NameNops]. It returns zero if f asks for peer-to-peer
// mode and names no kind.
func NopsOf(f *wire.MPAFrame) (set Nop) {
	for i, named := range [...]bool{f.WriteRTR, f.ReadRTR, f.SendRTR, !f.PeerToPeer} {
		if named {
			set |= NopWrite << i
		}
	}
	return set
}

func rejection(remote Remote, reply *wire.MPAFrame) error {
	err := cmerr.New(cmerr.Rejected, cmerr.PhaseHandshake, "%v rejected the connection", remote)
	err.Reject = &cmerr.Reject{PrivateData: reply.PrivateData, Enhanced: reply.Enhanced, IRD: int(reply.IRD), ORD: int(reply.ORD)}
	return err
}

// agreeOnFraming turns CRCs on if either side asks, and markers towards each
// side that asks (RFC 5044, section 7.1.1). Large segments need both sides.
func (m *Machine) agreeOnFraming() {
	t := &m.terms
	t.CRC, t.MarkersIn, t.MarkersOut = !m.offer.NoCRC || m.peer.CRC, m.offer.Markers, m.peer.Markers
	t.LargeSegments = m.offer.LargeSegments && m.peer.LargeSegments
	m.tx = wire.Stream{CRC: t.CRC, Markers: t.MarkersOut}
	m.rx = wire.Stream{CRC: t.CRC, Markers: t.MarkersIn}
}

// nopFor returns the one kind that a reply names: the best that is shared, or
// else the best of our own (RFC 6581, section 9.2).
func nopFor(o *Offer, request *wire.MPAFrame) Nop {
	if !request.PeerToPeer {
		return NopNone
	}
	own := cmp.Or(o.Nop&NopAll, NopAll)
	return best(cmp.Or(own&NopsOf(request), own))
}

// responderDepths follows RFC 6581, section 9.1. An IRD of all ones is above
// every ORD, so it leaves ours as it was.
func responderDepths(o *Offer, request *wire.MPAFrame, nop Nop) (ird, ord int) {
	ird, ord = depth(o.IRD), depth(o.ORD)
	if request.Enhanced {
		ord = min(ord, int(request.IRD))
	} else {
		ird = unstatedIRD(ird)
	}
	if nop == NopRead {
		ird = max(ird, 1)
	}
	return ird, ord
}

// adoptDepths fits the initiator's depths to the reply (RFC 6581, section
// 9.1). IRD can always be raised, unless the application allows no Reads.
func (m *Machine) adoptDepths() bool {
	t, reply := &m.terms, &m.peer
	t.IRD, t.ORD = depth(m.offer.IRD), depth(m.offer.ORD)
	if !reply.Enhanced {
		t.IRD = unstatedIRD(t.IRD)
		return true
	}
	t.ORD = min(t.ORD, int(reply.IRD))
	switch {
	case reply.ORD == wire.MPAManualDepth:
	case t.IRD == 0 && reply.ORD > 0:
		m.terminate(wire.InsufficientIRD, cmerr.New(cmerr.Terminated, cmerr.PhaseHandshake,
			"%v wants to issue %d RDMA Reads at once, and this side allows none", m.remote, reply.ORD))
		return false
	default:
		t.IRD = max(t.IRD, int(reply.ORD))
	}
	return true
}

// chooseNop picks the initiator's nop from the reply (RFC 6581, section 9.2).
// A responder that ignores peer-to-peer mode is taken as it is, unless the nop
// is required. It reports false if it has closed the machine.
func (m *Machine) chooseNop() bool {
	offered, named := offeredNops(&m.offer), NopsOf(&m.peer)
	usable := offered & named
	if m.peer.IRD == 0 {
		usable &^= NopRead
	}
	var err *cmerr.Error
	switch {
	case named == NopNone && !m.offer.RequireNop:
		m.terms.Nop = NopNone
		return true
	case usable != 0:
		m.terms.Nop = best(usable)
		return true
	case named == NopNone:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v does not use peer-to-peer mode, and a nop is required", m.remote)
	case named == 0:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v expects a nop but names no kind", m.remote)
	case offered&named != 0:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "%v expects a read nop but allows no Reads", m.remote)
	default:
		err = cmerr.New(cmerr.Terminated, cmerr.PhaseNop, "no nop in common with %v: it takes %v, and this side offered %v", m.remote, named, offered)
	}
	if offered == NopSend && named == NopWrite {
		// This is how siw, which lacks the Send nop, answers, and it would not survive
		// the Terminate. It gets the nop that it named, and then the stream is ended.
		err.Terminate = wire.NoSharedNop.Terminate(false)
		m.terms.Nop, m.err = NopWrite, cmp.Or[error](m.err, err)
		return true
	}
	m.terminate(wire.NoSharedNop, err)
	return false
}

// holdFirstSend applies the first-message rule to a responder that gets no nop
// (RFC 5044, section 7.1.2).
func (m *Machine) holdFirstSend() {
	if m.offer.SendFirst {
		m.terms.FirstSendDelay = cmp.Or(m.offer.SendFirstDelay, defaultSendFirstDelay)
	} else {
		m.terms.AwaitFirstFPDU = true
	}
}
