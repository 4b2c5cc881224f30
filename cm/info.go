package cm

import (
	"cmp"
	"iter"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/wire"
	"github.com/warpcm/warpcm/resolver"
)

// Info tells how a connection was made and what was agreed.
type Info struct {
	Local, Remote netip.AddrPort
	Path          resolver.Path // the way that its packets leave
	Passive       bool          // this side accepted
	Peer          Peer          // what the peer sent

	Revision   int  // the MPA revision in use
	FellBack   bool // the peer closed on revision 2, so Dial tried again with 1
	Nop        Nop  // the kind that was used, or NopNone
	CRC        bool
	MarkersIn  bool // the peer sends markers
	MarkersOut bool // this side sends markers
	IRD, ORD   int  // this side's depths; here 0 means no Reads

	LargeSegments bool // both sides asked for them

	SYNRetries int // how often Dial's SYN had to be sent again
	Steps      Steps
}

// Peer holds the peer's request or reply, as it was on the wire.
type Peer struct {
	PrivateData []byte // shared with other copies of this value: do not change it
	Revision    int
	Enhanced    bool // the frame carried IRD, ORD and Nop (RFC 6581)

	// IRD and ORD are the peer's own depths. 16383 says that the applications
	// settle the matter between themselves.
	IRD, ORD int
	Nop      Nop  // the kinds that it named; NopNone if there are none
	CRC      bool // it asks for CRCs
	Markers  bool // it asks this side to send markers
}

// Steps holds the time spent in each step of a set-up. A step that was not
// taken, or was answered from the cache, is zero.
type Steps struct {
	Name      time.Duration // looking up the host name
	Route     time.Duration
	Neighbor  time.Duration
	Bind      time.Duration
	TCP       time.Duration
	Handshake time.Duration // on the passive side, without the wait for Accept
	Nop       time.Duration
	Daemon    time.Duration // what going through warpcmd added
}

// All yields the steps that took time, in order.
func (s Steps) All() iter.Seq2[cmerr.Phase, time.Duration] {
	return func(yield func(cmerr.Phase, time.Duration) bool) {
		step := func(phase cmerr.Phase, d time.Duration) bool { return d == 0 || yield(phase, d) }
		_ = step(cmerr.PhaseName, s.Name) && step(cmerr.PhaseRoute, s.Route) &&
			step(cmerr.PhaseNeighbor, s.Neighbor) && step(cmerr.PhaseBind, s.Bind) &&
			step(cmerr.PhaseTCP, s.TCP) && step(cmerr.PhaseHandshake, s.Handshake) &&
			step(cmerr.PhaseNop, s.Nop) && step(cmerr.PhaseDaemon, s.Daemon)
	}
}

func infoOf(link *backend.Link) Info {
	in, h := &link.Info, &link.Handover
	return Info{
		Local:      in.Local,
		Remote:     in.Remote,
		Path:       in.Path,
		Passive:    h.Passive,
		Peer:       peerOf(in.Peer),
		Revision:   int(in.Peer.Revision), // a reply repeats the request's, or lowers it
		FellBack:   in.FellBack,
		Nop:        Nop(cmp.Or(in.Nop, mpa.NopNone)),
		CRC:        h.CRC,
		MarkersIn:  h.MarkersIn,
		MarkersOut: h.MarkersOut,
		IRD:        h.IRD,
		ORD:        h.ORD,
		SYNRetries: in.SYNRetries,
		Steps:      Steps(in.Steps),

		LargeSegments: h.LargeSegments,
	}
}

func peerOf(p wire.MPAFrame) Peer {
	return Peer{
		PrivateData: p.PrivateData,
		Revision:    int(p.Revision),
		Enhanced:    p.Enhanced,
		IRD:         int(p.IRD),
		ORD:         int(p.ORD),
		Nop:         Nop(cmp.Or(mpa.NopsOf(&p), mpa.NopNone)),
		CRC:         p.CRC,
		Markers:     p.Markers,
	}
}
