package ui

import (
	"net/netip"
	"testing"

	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

func TestPathWithoutHardwareAddress(t *testing.T) {
	peer, source, gid := netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.1"), routing.GID{2}
	const head = "192.0.2.2 dev eth0 src 192.0.2.1 mtu 1500: "
	for want, path := range map[string]resolver.Path{
		"192.0.2.2 src 192.0.2.1: the next hop is not known on this system":                          {},
		head + "the next hop is not known on this system":                                            {Port: "eth0", SourceGID: gid},
		head + "eth0 has no hardware addresses":                                                      {Port: "eth0", NextHop: peer},
		head + "no hardware address is known for 192.0.2.2":                                          {Port: "eth0", NextHop: peer, SourceGID: gid},
		head + "no hardware address is known for 192.0.2.2; a firewall may send packets another way": {Port: "eth0", NextHop: peer, SourceGID: gid, Predicted: true},
	} {
		path.Destination, path.Source, path.MTU, path.Origin = peer, source, 1500, resolver.OriginNone
		if got := Route(path) + ": " + Neighbor(path); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
