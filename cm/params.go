package cm

import (
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/transport"
)

const (
	// NoReads is the IRD or ORD that allows no RDMA Reads or atomics.
	NoReads = mpa.NoReads
	// MaxReads is the largest IRD or ORD, 16382.
	MaxReads = mpa.MaxReads
)

// Params are one side's wishes for a connection. The zero Params suit every
// peer but one kind: a client that offers no nop and yet waits for the server's
// first message, as Linux's ucmatose does, needs SendFirst. A call ignores the
// groups of fields that are not for its side.
type Params struct {
	// QP is the queue pair to connect. It must be unconnected, and may have
	// work posted. A failed set-up leaves it as it was. If QP is nil, the
	// connection gets a default queue pair in PD, or in a protection domain of
	// its own if PD is nil too. If several set-ups are given one QP at once, the
	// first to finish gets it, and the others close their connections and fail
	// with cmerr.InUse.
	QP *transport.QP
	PD *transport.PD

	// PrivateData travels in the request or reply, and arrives with its exact
	// length. It may have 252 bytes, which is what Linux accepts, or 508 with
	// LongPrivateData. Never set that for a Linux peer. A frame without IRD
	// and ORD, as in revision 1, has room for four more.
	PrivateData     []byte
	LongPrivateData bool

	// IRD is how many RDMA Reads and atomics the peer may have outstanding
	// here, and ORD is how many this side may have outstanding there. Zero
	// means 128; see also [NoReads] and [MaxReads]. The handshake lowers ORD to
	// the peer's IRD.
	IRD, ORD int

	// Nop holds the kinds of ready-to-receive message to offer. Zero means all
	// three. [NopNone] turns peer-to-peer mode off on the active side; a
	// passive side must follow the request, and takes it for zero.
	//
	// Linux's siw lacks [NopSend], so a set-up that offers it nothing else fails.
	Nop Nop
	// RequireNop fails the set-up rather than go without a nop. It rules out
	// the fallback to revision 1, and makes Accept reject such a request.
	RequireNop bool

	// NoCRC turns CRCs off if the peer asks for the same.
	NoCRC bool
	// Markers asks the peer to send markers. Linux refuses to.
	Markers bool
	// LargeSegments lets FPDUs be up to 64 KiB long, whatever TCP's MSS, if the peer asks
	// for the same. Sends and Writes then leave straight from their buffers. So a buffer that
	// changes before its request completes can end the connection with a bad CRC.
	LargeSegments bool

	// DeadPeerTimeout ends the connection with cmerr.Timeout when the peer has
	// not answered, or has accepted no data that waits for it, for this long.
	// Zero means 60 seconds, and a negative value means never. The least is one
	// second; an idle connection notices within a further second.
	DeadPeerTimeout time.Duration

	// The passive side only.

	// SendFirst lets this side's first message leave although there is no nop
	// and the peer has sent nothing. RFC 5044 forbids it, but some Linux
	// clients wait for it. The message is held for SendFirstDelay (zero means
	// 200 ms), because Linux resets if it arrives along with the reply.
	SendFirst      bool
	SendFirstDelay time.Duration

	// The active side only.

	// MaxRevision is the highest MPA revision to use, 1 or 2. Zero means 2. For
	// the passive side see [ListenConfig.MaxRevision].
	MaxRevision int
	// NoNudge stops the few zero-length RDMA Writes that are sent while the
	// peer has been silent since its reply. They wake a Linux peer that has
	// overlooked the first message, and no application sees them.
	NoNudge bool

	// Dial only. An accepted connection has its listener's Device, TOS and Mark.

	// LocalAddr is the source, as "IP", "IP:port" or ":port". The kernel
	// chooses what is left out.
	LocalAddr string
	Device    string // the port to leave by, such as "eth0"
	TOS       uint8  // the IPv4 type of service or IPv6 traffic class
	Mark      uint32 // the firewall mark; needs CAP_NET_ADMIN or CAP_NET_RAW

	// Trace, if not nil, is called before Dial returns, once for each address
	// that it tried. After a failure, info holds what had been learnt and the
	// time spent until then.
	Trace func(info Info, err error)
}

// offer returns the fields that are for both sides.
func (p *Params) offer() backend.Offer {
	return backend.Offer{
		PrivateData:     p.PrivateData,
		LongPrivateData: p.LongPrivateData,
		IRD:             p.IRD,
		ORD:             p.ORD,
		Nop:             mpa.Nop(p.Nop),
		RequireNop:      p.RequireNop,
		NoCRC:           p.NoCRC,
		Markers:         p.Markers,
		LargeSegments:   p.LargeSegments,
		DeadPeerTimeout: p.DeadPeerTimeout,
	}
}

func (p *Params) activeOffer() backend.Offer {
	o := p.offer()
	o.MaxRevision, o.NoNudge = p.MaxRevision, p.NoNudge
	return o
}

func (p *Params) passiveOffer() backend.Offer {
	o := p.offer()
	o.SendFirst, o.SendFirstDelay = p.SendFirst, p.SendFirstDelay
	return o
}

// check finds what is wrong with p and its offer before anything is sent.
// enhanced tells whether our frame will carry IRD and ORD.
func (p *Params) check(offer *backend.Offer, enhanced bool) error {
	switch {
	case p.QP == nil:
	case p.PD != nil && p.PD != p.QP.PD():
		return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, "the queue pair belongs to another protection domain than the one given")
	case p.QP.State() != transport.Unconnected:
		return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, "the queue pair has been connected or closed before: each serves one connection")
	}
	return offer.Check(enhanced)
}

// checkActive is check for the side that sends the request.
func (p *Params) checkActive() error {
	offer := p.activeOffer()
	return p.check(&offer, offer.Enhanced())
}

// A Nop is a set of kinds of ready-to-receive message (RFC 6581). The active
// side sends one, of zero length, ahead of everything else, so that either side
// may speak first. Applications never see it.
type Nop uint8

// The kinds of nop, in order of preference. The first three can be combined.
const (
	NopWrite = Nop(mpa.NopWrite) // a zero-length RDMA Write
	NopRead  = Nop(mpa.NopRead)  // a zero-length RDMA Read
	NopSend  = Nop(mpa.NopSend)  // a zero-length Send
	NopNone  = Nop(mpa.NopNone)  // no nop: the active side must send first
)

// String returns a list such as "write,read", or "none".
func (n Nop) String() string { return mpa.Nop(n).String() }

// MarshalText returns the same text as [Nop.String].
func (n Nop) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText reads "none", or a list of "write", "read" and "send"
// separated by commas.
func (n *Nop) UnmarshalText(text []byte) error {
	var set Nop
	for name := range strings.SplitSeq(string(text), ",") {
		kind := NopWrite
		for kind <= NopNone && !strings.EqualFold(strings.TrimSpace(name), kind.String()) {
			kind <<= 1
		}
		if set |= kind; kind > NopNone || set > NopNone {
			return cmerr.New(cmerr.Invalid, cmerr.PhaseNop, "%q is not a set of nops: use none, or a list of write, read and send", text)
		}
	}
	*n = set
	return nil
}
