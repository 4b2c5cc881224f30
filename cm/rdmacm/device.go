package rdmacm

import (
	"net/netip"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// A port is the network interface that plays the part of an ID's device. The
// zero port is none.
type port struct {
	index int
	name  string
	gid   routing.GID // stands for the hardware address that the ID knows of
}

func portOf(path resolver.Path) port { return port{path.PortIndex, path.Port, path.SourceGID} }

// Device returns the name of the network port that the ID uses, such as
// "eth0". It is empty while the ID has no address, or only a wildcard.
func (id *ID) Device() string { return locked(id, &id.port).name }

// portWith returns the port that has the local address addr. There is none for an
// address that is local only by a route or ip_nonlocal_bind.
func portWith(ports []routing.Port, addr netip.Addr) port {
	for _, p := range ports {
		if p.Has(addr) && (addr.Zone() == "" || addr.Zone() == p.Name) || addr.IsLoopback() && p.Type == routing.LinkLoopback {
			return port{p.Index, p.Name, p.GID}
		}
	}
	return port{}
}

// attach makes p the ID's device. The caller holds id.mu.
func (id *ID) attach(p port) {
	if p.index == 0 {
		return
	}
	id.port = p
	if id.unwatch == nil {
		id.unwatch = id.m.WatchPorts(id.portChanged)
	}
}

func (id *ID) portChanged(ev resolver.PortEvent) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if ev.Port.Index != id.port.index || id.state >= ended {
		return
	}
	id.port.name = ev.Port.Name
	switch {
	case ev.Change == resolver.PortRemoved && (id.state == connecting || id.state == connected):
		// The manager ends these itself if no path can remain. The event follows the flush.
	case ev.Change == resolver.PortRemoved:
		id.work.Go(func() { id.portRemoved(ev.Port) })
	case ev.Change == resolver.PortChanged && ev.Port.HardwareAddr != ev.Old.HardwareAddr:
		// News of a change can come after a look-up that saw its result.
		known := !ev.Port.GID.IsZero() && ev.Port.GID == id.port.gid
		if id.port.gid = ev.Port.GID; !known && id.channel.room() == nil {
			id.channel.push(Event{Type: EventAddrChange, ID: id})
		}
	}
}

// portRemoved ends an ID whose device has gone, unless another has its address.
func (id *ID) portRemoved(gone routing.Port) {
	ports, _ := id.m.Ports(id.life)
	id.mu.Lock()
	defer id.mu.Unlock()
	switch p := portWith(ports, id.local.Addr()); {
	case id.state == connecting || id.state == connected || id.port.index != gone.Index:
	case p.index != 0 && id.settings.params.Device == "" && id.local.Addr().Zone() == "":
		id.port = p
	default:
		id.fail(EventDeviceRemoval, cmerr.New(cmerr.PortRemoved, cmerr.PhaseRoute,
			"port %q, which %v used, has been removed", gone.Name, id.local))
	}
}
