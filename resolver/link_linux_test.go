package resolver

import (
	"net/netip"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestKernelAsksWhenOurSocketFails(t *testing.T) {
	eachFamily(t, func(t *testing.T, dst netip.Addr) {
		host, _ := pair(t)
		r := open(t, host, Config{})
		port, err := r.Port("eth0")
		labtest.Check(t, err)
		l, err := r.link(port, dst.Is6())
		labtest.Check(t, err)
		labtest.Check(t, l.Close())
		if path := mustResolve(t, r, dst, Query{}); path.HardwareAddr != peerMAC {
			t.Errorf("got %s", describe(path))
		}
	})
}
