package resolver

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestAProbeOnARetiredLinkCountsAsDropped(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, _ := pair(t)
		r := open(t, host, Config{})
		rt := &route{path: mustResolve(t, r, dst, Query{})}
		ports, err := r.Ports()
		labtest.Check(t, err)
		rt.port, rt.hop.addr = ports[len(ports)-1], dst
		l, err := r.link(rt.port, dst.Is6())
		labtest.Check(t, err)
		labtest.Check(t, l.Close())
		if err := r.sendProbe(rt); !errors.Is(err, errDropped) {
			t.Errorf("got %v, want a dropped request", err)
		}
	})
}
