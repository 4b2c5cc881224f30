package rpc

import (
	"bytes"
	"math"
	"time"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/wire"
	"github.com/warpcm/warpcm/transport"
)

var nopKinds = [...]mpa.Nop{
	pb.Nop_NOP_WRITE: mpa.NopWrite,
	pb.Nop_NOP_READ:  mpa.NopRead,
	pb.Nop_NOP_SEND:  mpa.NopSend,
	pb.Nop_NOP_NONE:  mpa.NopNone,
}

func nops(set mpa.Nop) (list []pb.Nop) {
	for value, kind := range nopKinds {
		if set&kind != 0 {
			list = append(list, pb.Nop(value))
		}
	}
	return list
}

func (d *Decoder) nops(list ...pb.Nop) (set mpa.Nop) {
	for _, value := range list {
		if value <= 0 || int(value) >= len(nopKinds) {
			d.fail("nops holds %v, which is no kind of nop", value)
			break
		}
		set |= nopKinds[value]
	}
	return set
}

// privateData bounds private data that is only described, not to be sent.
func privateData(b []byte) []byte {
	const most = 512 // RFC 5044, section 7.1.1
	if len(b) > most {
		return bytes.Clone(b[:most])
	}
	return b
}

// Offer returns the message for o, which has passed its Check.
func Offer(o *backend.Offer) *pb.Offer {
	return &pb.Offer{
		PrivateData:       bytes.Clone(o.PrivateData), // the message may be sent after the call has returned
		LongPrivateData:   o.LongPrivateData,
		Ird:               int32Of(o.IRD),
		Ord:               int32Of(o.ORD),
		MaxMpaRevision:    int32Of(o.MaxRevision),
		Nops:              nops(o.Nop),
		RequireNop:        o.RequireNop,
		NoCrc:             o.NoCRC,
		Markers:           o.Markers,
		LargeSegments:     o.LargeSegments,
		SendFirst:         o.SendFirst,
		SendFirstDelayUs:  Micros(o.SendFirstDelay),
		NoNudge:           o.NoNudge,
		DeadPeerTimeoutUs: Micros(o.DeadPeerTimeout),
	}
}

// Offer reads what [Offer] writes. The backend checks the values.
func (d *Decoder) Offer(m *pb.Offer) backend.Offer {
	return backend.Offer{
		PrivateData:     m.GetPrivateData(),
		LongPrivateData: m.GetLongPrivateData(),
		IRD:             int(m.GetIrd()),
		ORD:             int(m.GetOrd()),
		MaxRevision:     int(m.GetMaxMpaRevision()),
		Nop:             d.nops(m.GetNops()...),
		RequireNop:      m.GetRequireNop(),
		NoCRC:           m.GetNoCrc(),
		Markers:         m.GetMarkers(),
		LargeSegments:   m.GetLargeSegments(),
		SendFirst:       m.GetSendFirst(),
		SendFirstDelay:  Duration(m.GetSendFirstDelayUs()),
		NoNudge:         m.GetNoNudge(),
		DeadPeerTimeout: Duration(m.GetDeadPeerTimeoutUs()),
	}
}

// SocketOptions returns the message for o, without its user.
func SocketOptions(o backend.SocketOptions) *pb.SocketOptions {
	if o == (backend.SocketOptions{}) {
		return nil
	}
	return &pb.SocketOptions{Device: escapeName(o.Device), Tos: uint32(o.TOS), Mark: o.Mark}
}

// SocketOptions reads what [SocketOptions] writes.
func (d *Decoder) SocketOptions(m *pb.SocketOptions) backend.SocketOptions {
	return backend.SocketOptions{
		Device: d.portName("device", m.GetDevice()),
		TOS:    uint8(d.atMost("tos", m.GetTos(), math.MaxUint8)),
		Mark:   m.GetMark(),
	}
}

// Bind returns the message for s.
func Bind(s *backend.BindSpec) *pb.Bind {
	return &pb.Bind{Local: AddrPort(s.Local), Options: SocketOptions(s.SocketOptions), ReuseAddr: s.ReuseAddr, Ipv6Only: s.IPv6Only}
}

// Bind reads what [Bind] writes.
func (d *Decoder) Bind(m *pb.Bind) backend.BindSpec {
	return backend.BindSpec{
		Local:         d.AddrPort("local", m.GetLocal()),
		SocketOptions: d.SocketOptions(m.GetOptions()),
		ReuseAddr:     m.GetReuseAddr(),
		IPv6Only:      m.GetIpv6Only(),
	}
}

// Connect returns the message for s, without its socket.
func Connect(s *backend.ConnectSpec, timeout time.Duration) *pb.Connect {
	return &pb.Connect{
		Remote:       AddrPort(s.Remote),
		Local:        AddrPort(s.Local),
		Options:      SocketOptions(s.SocketOptions),
		Offer:        Offer(&s.Offer),
		TimeoutUs:    Micros(timeout),
		TcpTimeoutUs: Micros(s.TCPTimeout),
	}
}

// Connect reads all that [Connect] writes but the timeout.
func (d *Decoder) Connect(m *pb.Connect) backend.ConnectSpec {
	remote := d.AddrPort("remote", m.GetRemote())
	if !remote.Addr().IsValid() || remote.Addr().IsUnspecified() || remote.Port() == 0 {
		d.fail("remote is %.80q, and must name a host and a port, as 192.0.2.1:7174 does", m.GetRemote())
	}
	return backend.ConnectSpec{
		Remote:        remote,
		TCPTimeout:    d.Timeout(m.GetTcpTimeoutUs(), 0),
		Local:         d.AddrPort("local", m.GetLocal()),
		SocketOptions: d.SocketOptions(m.GetOptions()),
		Offer:         d.Offer(m.GetOffer()),
	}
}

// ListenRequest returns the message for s, without its socket and callback.
func ListenRequest(s *backend.ListenSpec) *pb.ListenRequest {
	m := &pb.ListenRequest{
		Local:              AddrPort(s.Local),
		Options:            SocketOptions(s.SocketOptions),
		Ipv6Only:           s.IPv6Only,
		MaxMpaRevision:     int32Of(s.MaxRevision),
		Backlog:            int32Of(s.Backlog),
		MaxHandshakes:      int32Of(s.MaxHandshakes),
		HandshakeTimeoutUs: Micros(s.HandshakeTimeout),
		AnswerTimeoutUs:    Micros(s.AnswerTimeout),
	}
	if m.Local == "" {
		m.Local = ":0"
	}
	return m
}

// ListenRequest reads what [ListenRequest] writes.
func (d *Decoder) ListenRequest(m *pb.ListenRequest) backend.ListenSpec {
	if m.GetLocal() == "" {
		d.fail(`local is empty: give an address such as 192.0.2.1:7174, or ":0" for any address and port`)
	}
	return backend.ListenSpec{
		Local:            d.AddrPort("local", m.GetLocal()),
		SocketOptions:    d.SocketOptions(m.GetOptions()),
		IPv6Only:         m.GetIpv6Only(),
		MaxRevision:      int(m.GetMaxMpaRevision()),
		Backlog:          int(m.GetBacklog()),
		MaxHandshakes:    int(m.GetMaxHandshakes()),
		HandshakeTimeout: Duration(m.GetHandshakeTimeoutUs()),
		AnswerTimeout:    Duration(m.GetAnswerTimeoutUs()),
	}
}

// Connection returns the message for as much of a connection as is known,
// without its id, kind and owner.
func Connection(info *backend.Info, h *transport.Handover) *pb.Connection {
	m := &pb.Connection{
		Local:       AddrPort(info.Local),
		Remote:      AddrPort(info.Remote),
		Path:        Path(&info.Path),
		MpaRevision: int32(info.Peer.Revision),
		Passive:     h.Passive,
		Crc:         h.CRC,
		MarkersIn:   h.MarkersIn,
		MarkersOut:  h.MarkersOut,
		Ird:         int32Of(h.IRD),
		Ord:         int32Of(h.ORD),
		FellBack:    info.FellBack,
		SynRetries:  int32Of(info.SYNRetries),

		LargeSegments: h.LargeSegments,
	}
	if used := nops(info.Nop); len(used) > 0 {
		m.Nop = used[0]
	}
	if p := &info.Peer; p.Revision != 0 {
		m.Peer = &pb.Peer{
			PrivateData: p.PrivateData,
			MpaRevision: int32(p.Revision),
			Enhanced:    p.Enhanced,
			Ird:         int32(p.IRD),
			Ord:         int32(p.ORD),
			Nops:        nops(mpa.NopsOf(p)),
			Crc:         p.CRC,
			Markers:     p.Markers,
		}
	}
	if s := &info.Steps; *s != (backend.Steps{}) {
		m.StepsUs = &pb.Steps{
			Route:     Micros(s.Route),
			Neighbor:  Micros(s.Neighbor),
			Bind:      Micros(s.Bind),
			Tcp:       Micros(s.TCP),
			Handshake: Micros(s.Handshake),
			Nop:       Micros(s.Nop),
		}
	}
	return m
}

// Connection reads what [Connection] writes. The link has no socket.
func (d *Decoder) Connection(m *pb.Connection) backend.Link {
	s := m.GetStepsUs()
	link := backend.Link{
		Handover: transport.Handover{
			Passive:    m.GetPassive(),
			CRC:        m.GetCrc(),
			MarkersIn:  m.GetMarkersIn(),
			MarkersOut: m.GetMarkersOut(),
			IRD:        int(m.GetIrd()),
			ORD:        int(m.GetOrd()),

			LargeSegments: m.GetLargeSegments(),
		},
		Info: backend.Info{
			Local:      d.AddrPort("local", m.GetLocal()),
			Remote:     d.AddrPort("remote", m.GetRemote()),
			Path:       d.Path(m.GetPath()),
			Peer:       d.peer(m.GetPeer()),
			FellBack:   m.GetFellBack(),
			SYNRetries: int(m.GetSynRetries()),
			Steps: backend.Steps{
				Route:     Duration(s.GetRoute()),
				Neighbor:  Duration(s.GetNeighbor()),
				Bind:      Duration(s.GetBind()),
				TCP:       Duration(s.GetTcp()),
				Handshake: Duration(s.GetHandshake()),
				Nop:       Duration(s.GetNop()),
			},
		},
	}
	if m.GetNop() != pb.Nop_NOP_UNSPECIFIED {
		link.Info.Nop = d.nops(m.GetNop())
	}
	return link
}

// peer reads the description of a request or reply.
func (d *Decoder) peer(m *pb.Peer) wire.MPAFrame {
	f := wire.MPAFrame{
		PrivateData: privateData(m.GetPrivateData()),
		Revision:    uint8(m.GetMpaRevision()),
		Enhanced:    m.GetEnhanced(),
		IRD:         uint16(m.GetIrd()),
		ORD:         uint16(m.GetOrd()),
		CRC:         m.GetCrc(),
		Markers:     m.GetMarkers(),
	}
	if m != nil {
		mpa.NameNops(&f, d.nops(m.GetNops()...))
	}
	return f
}

// Handoff adds to a connection's message the rest of what an engine needs.
func Handoff(c *pb.Connection, h *transport.Handover) *pb.Handoff {
	return &pb.Handoff{
		Connection:       c,
		Sent:             &pb.Position{Offset: h.Sent.Offset, Sends: h.Sent.Sends, Reads: h.Sent.Reads},
		Received:         &pb.Position{Offset: h.Received.Offset, Sends: h.Received.Sends, Reads: h.Received.Reads},
		ReadNopDue:       h.ReadNopDue,
		AwaitFirstFpdu:   h.AwaitFirstFPDU,
		FirstSendDelayUs: Micros(h.FirstSendDelay),
		Nudge:            h.Nudge,
	}
}

// Handoff reads what [Handoff] writes. The link has no socket.
func (d *Decoder) Handoff(m *pb.Handoff) backend.Link {
	position := func(p *pb.Position) transport.Position {
		return transport.Position{Offset: p.GetOffset(), Sends: p.GetSends(), Reads: p.GetReads()}
	}
	link := d.Connection(m.GetConnection())
	h := &link.Handover
	h.Sent, h.Received = position(m.GetSent()), position(m.GetReceived())
	h.ReadNopDue, h.AwaitFirstFPDU = m.GetReadNopDue(), m.GetAwaitFirstFpdu()
	h.HoldClose = link.SentNop() // the message has no field for it
	h.FirstSendDelay, h.Nudge = Duration(m.GetFirstSendDelayUs()), m.GetNudge()
	return link
}
