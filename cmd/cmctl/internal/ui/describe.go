package ui

import (
	"fmt"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/resolver"
)

// Terms describes what a handshake agreed, apart from the nop.
func Terms(info cm.Info) string {
	s := fmt.Sprintf("MPA revision %d, CRC", info.Revision)
	if !info.CRC {
		s += " off"
	}
	switch {
	case info.MarkersIn && info.MarkersOut:
		s += ", markers both ways"
	case info.MarkersIn:
		s += ", markers in"
	case info.MarkersOut:
		s += ", markers out"
	}
	if info.LargeSegments {
		s += ", large segments"
	}
	return fmt.Sprintf("%s, IRD %d, ORD %d", s, info.IRD, info.ORD)
}

// Route describes a path in the words of "ip route get".
func Route(path resolver.Path) string {
	via := ""
	if path.NextHop.IsValid() && path.NextHop != path.Destination {
		via = " via " + path.NextHop.String()
	}
	if path.Port == "" { // the system does not tell
		return fmt.Sprintf("%v%s src %v", path.Destination, via, path.Source)
	}
	return fmt.Sprintf("%v%s dev %s src %v mtu %d", path.Destination, via, path.Port, path.Source, path.MTU)
}

// Neighbor describes a path's next hop, and how its address was found.
func Neighbor(path resolver.Path) string {
	how := map[resolver.Origin]string{
		resolver.OriginCache:  "from the cache",
		resolver.OriginKernel: "from the kernel's table",
		resolver.OriginProbe:  "by an ARP probe",
	}[path.Origin]
	switch {
	case path.Origin == resolver.OriginLocal:
		return fmt.Sprintf("%v is an address of this host", path.Destination)
	case !path.NextHop.IsValid():
		return "the next hop is not known on this system"
	case path.HardwareAddr.IsZero() && !path.SourceGID.IsZero() && path.Predicted:
		return fmt.Sprintf("no hardware address is known for %v; a firewall may send packets another way", path.NextHop)
	case path.HardwareAddr.IsZero() && !path.SourceGID.IsZero():
		return fmt.Sprintf("no hardware address is known for %v", path.NextHop)
	case path.Origin == resolver.OriginNone:
		return path.Port + " has no hardware addresses"
	case path.Origin == resolver.OriginProbe && path.NextHop.Is6():
		how = "by an NDP probe"
	}
	return fmt.Sprintf("%v is at %v, %s", path.NextHop, path.HardwareAddr, how)
}
