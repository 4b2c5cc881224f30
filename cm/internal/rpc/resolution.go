package rpc

import (
	"math"
	"net/netip"
	"time"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

var (
	origins     = NewEnum[pb.Origin, resolver.Origin]("ORIGIN_", pb.Origin_name)
	portChanges = NewEnum[pb.EventType, resolver.PortChange]("EVENT_TYPE_PORT_", pb.EventType_name)
)

// ResolveRequest asks for the path to dst. A query's user does not travel: the
// daemon knows who is calling.
func ResolveRequest(dst netip.Addr, q resolver.Query) *pb.ResolveRequest {
	return &pb.ResolveRequest{
		Destination:     Addr(dst),
		Source:          Addr(q.Source),
		Options:         SocketOptions(backend.SocketOptions{Device: q.Device, TOS: q.TOS, Mark: q.Mark}),
		SourcePort:      uint32(q.SourcePort),
		DestinationPort: uint32(q.DestinationPort),
	}
}

// Query reads all of a ResolveRequest but its destination and timeout.
func (d *Decoder) Query(m *pb.ResolveRequest) resolver.Query {
	o := d.SocketOptions(m.GetOptions())
	return resolver.Query{
		Source:          d.Addr("source", m.GetSource()),
		Device:          o.Device,
		Mark:            o.Mark,
		TOS:             o.TOS,
		SourcePort:      uint16(d.atMost("source_port", m.GetSourcePort(), math.MaxUint16)),
		DestinationPort: uint16(d.atMost("destination_port", m.GetDestinationPort(), math.MaxUint16)),
	}
}

// Path returns the message for p, or nil for the zero Path.
func Path(p *resolver.Path) *pb.Path {
	if *p == (resolver.Path{}) {
		return nil
	}
	return &pb.Path{
		Destination:  Addr(p.Destination),
		Port:         escapeName(p.Port),
		PortIndex:    int32Of(p.PortIndex),
		Source:       Addr(p.Source),
		SourceGid:    gid(p.SourceGID),
		NextHop:      Addr(p.NextHop),
		HardwareAddr: p.HardwareAddr.String(),
		NeighborGid:  gid(p.NeighborGID),
		Mtu:          int32Of(p.MTU),
		Origin:       origins.Value(p.Origin),
		Predicted:    p.Predicted,
		RouteUs:      Micros(p.RouteTime),
		NeighborUs:   Micros(p.NeighborTime),
	}
}

// Path reads what [Path] writes.
func (d *Decoder) Path(m *pb.Path) (p resolver.Path) {
	if m == nil {
		return p
	}
	p = resolver.Path{
		Destination:  d.Addr("destination", m.Destination),
		Source:       d.Addr("source", m.Source),
		Port:         d.portName("port", m.Port),
		PortIndex:    int(m.PortIndex),
		NextHop:      d.Addr("next_hop", m.NextHop),
		MTU:          int(m.Mtu),
		Origin:       origins.Name(m.Origin),
		Predicted:    m.Predicted,
		RouteTime:    Duration(m.RouteUs),
		NeighborTime: Duration(m.NeighborUs),
	}
	d.unmarshal("source_gid", m.SourceGid, &p.SourceGID)
	d.unmarshal("hardware_addr", m.HardwareAddr, &p.HardwareAddr)
	d.unmarshal("neighbor_gid", m.NeighborGid, &p.NeighborGID)
	return p
}

func gid(g routing.GID) string {
	if g.IsZero() {
		return ""
	}
	return g.String()
}

// portName leaves it to the resolver to say which names exist.
func (d *Decoder) portName(field, name string) string {
	if len(name) > maxAddrLen {
		d.fail("%s has %d bytes, which is too long for the name of a port", field, len(name))
	}
	return UnescapeName(name)
}

// Port returns the message for p, or nil for the zero Port.
func Port(p routing.Port) *pb.Port {
	if p.Index == 0 {
		return nil
	}
	return &pb.Port{
		Index:        int32Of(p.Index),
		Name:         escapeName(p.Name),
		Type:         string(p.Type),
		Kind:         text(p.Kind),
		State:        string(p.State),
		Carrier:      p.Carrier,
		NoArp:        p.NoARP,
		Master:       int32Of(p.Master),
		Mtu:          int32Of(p.MTU),
		HardwareAddr: p.HardwareAddr.String(),
		Gid:          gid(p.GID),
		Addresses:    Map(p.Addrs, netip.Prefix.String),
	}
}

// Port reads what [Port] writes.
func (d *Decoder) Port(m *pb.Port) (p routing.Port) {
	if m == nil {
		return p
	}
	p = routing.Port{
		Index:   int(m.Index),
		Name:    UnescapeName(m.Name),
		Type:    routing.LinkType(m.Type),
		Kind:    m.Kind,
		State:   routing.PortState(m.State),
		Carrier: m.Carrier,
		NoARP:   m.NoArp,
		Master:  int(m.Master),
		MTU:     int(m.Mtu),
		Addrs: Map(m.Addresses, func(s string) (prefix netip.Prefix) {
			d.unmarshal("addresses", s, &prefix)
			return prefix
		}),
	}
	d.unmarshal("hardware_addr", m.HardwareAddr, &p.HardwareAddr)
	d.unmarshal("gid", m.Gid, &p.GID)
	return p
}

// PortEvent returns the message for a change that has just happened.
func PortEvent(e resolver.PortEvent) *pb.WatchEventsResponse {
	return &pb.WatchEventsResponse{
		Event:      portChanges.Value(e.Change),
		TimeUnixUs: time.Now().UnixMicro(),
		Port:       Port(e.Port),
		OldPort:    Port(e.Old),
	}
}

// PortEvent reads what [PortEvent] writes.
func (d *Decoder) PortEvent(m *pb.WatchEventsResponse) resolver.PortEvent {
	return resolver.PortEvent{Change: portChanges.Name(m.GetEvent()), Port: d.Port(m.GetPort()), Old: d.Port(m.GetOldPort())}
}

// Neighbor returns the message for n.
func Neighbor(n resolver.Neighbor) *pb.Neighbor {
	return &pb.Neighbor{
		Address:     Addr(n.Addr),
		Port:        escapeName(n.Port),
		PortIndex:   int32Of(n.PortIndex),
		Cached:      n.Cached,
		CachedAddr:  n.CachedAddr.String(),
		ExpiresInUs: Micros(n.ExpiresIn),
		KernelState: string(n.KernelState),
		KernelAddr:  n.KernelAddr.String(),
	}
}

// Neighbor reads what [Neighbor] writes.
func (d *Decoder) Neighbor(m *pb.Neighbor) resolver.Neighbor {
	n := resolver.Neighbor{
		Addr:        d.Addr("address", m.GetAddress()),
		Port:        UnescapeName(m.GetPort()),
		PortIndex:   int(m.GetPortIndex()),
		Cached:      m.GetCached(),
		ExpiresIn:   Duration(m.GetExpiresInUs()),
		KernelState: routing.NeighborState(m.GetKernelState()),
	}
	d.unmarshal("cached_addr", m.GetCachedAddr(), &n.CachedAddr)
	d.unmarshal("kernel_addr", m.GetKernelAddr(), &n.KernelAddr)
	return n
}

// Map converts each element of a list. An empty list gives nil.
func Map[A, B any](list []A, convert func(A) B) []B {
	if len(list) == 0 {
		return nil
	}
	out := make([]B, len(list))
	for i, a := range list {
		out[i] = convert(a)
	}
	return out
}
