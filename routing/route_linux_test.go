package routing

import (
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestRecheck(t *testing.T) {
	host, _, k := open(t)
	host.IP("route add default via 192.0.2.2")
	f := Flow{Destination: ip("198.51.100.1")}
	for _, change := range []string{
		"route replace default via 192.0.2.3",
		"route replace default via 192.0.2.3 mtu 1400",
		"route replace default dev eth0",
		"route replace default dev lo src 192.0.2.1",
		"route replace unreachable default",
	} {
		r, err := k.Route(f)
		if err != nil || !k.Recheck(f, r) {
			t.Fatalf("before %q, %+v does not hold: %v", change, r, err)
		}
		if host.IP(change); k.Recheck(f, r) {
			t.Errorf("after %q, %+v still holds", change, r)
		}
	}
}

// The two tables lead to the same gateway.
func TestSourceLeadsToAnotherTable(t *testing.T) {
	host, _, k := open(t)
	host.IP("route add default via 192.0.2.2")
	host.IP("route add default via 192.0.2.2 mtu 1400 table 10")
	host.IP("rule add from 192.0.2.1 table 10")
	if r, err := k.Route(Flow{Destination: ip("198.51.100.1")}); err != nil || r.MTU != 1400 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestRouteWaitsOnceForEachChange(t *testing.T) {
	host, _, k := open(t)
	waits := 0
	k.exchange = func(req *nl.NetlinkRequest) ([][]byte, error) {
		if req.Type == unix.RTM_GETLINK && req.Data[0].(*nl.IfInfomsg).Index == loopbackIndex {
			waits++
		}
		return k.execute(req)
	}
	waitsOfRoute := func() int {
		waits = 0
		_, err := k.Route(Flow{Destination: ip("192.0.2.2")})
		labtest.Check(t, err)
		return waits
	}
	if n := waitsOfRoute() + waitsOfRoute(); n != 2 {
		t.Errorf("without a monitor, two look-ups waited %d times", n)
	}
	var m *Monitor
	labtest.Check(t, host.Do(func() (err error) { m, err = k.Watch(func(Change) {}); return err }))
	defer m.Close()
	labtest.Eventually(t, func() error { // a new link goes on changing for a moment
		if waitsOfRoute() != 0 {
			return unix.EBUSY
		}
		return nil
	})
	host.IP("route add default via 192.0.2.2")
	if m.Sync(); waitsOfRoute() != 1 {
		t.Error("the look-up after a change did not wait")
	}
}
