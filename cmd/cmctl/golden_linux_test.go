package main

import (
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestGoldenResolve(t *testing.T) {
	golden(t, func(t *testing.T, a, _ *host) []*job {
		a.IP("route add 198.51.100.0/24 via 192.0.2.2")
		return []*job{
			a.run("resolve 192.0.2.2 192.0.2.2 198.51.100.7 203.0.113.1 2001:db8::2 192.0.2.1"),
			a.run("resolve localhost --from 127.0.0.1"),
			a.run("resolve fe80::1"),
			a.run("resolve"),
		}
	})
}

func TestGoldenPorts(t *testing.T) {
	golden(t, func(t *testing.T, a, _ *host) []*job {
		labtest.Veth(a.Host, netlab.Port{Name: "eth1", MAC: "02:00:00:00:01:01", MTU: 9000}, a.Host, netlab.Port{Name: "eth2", MAC: "02:00:00:00:01:02"})
		a.Sysctl("net.ipv6.conf.eth1.disable_ipv6", "1")
		a.IP("link set eth2 down")
		return []*job{a.run("ports")}
	})
}

func TestGoldenNeigh(t *testing.T) {
	golden(t, func(t *testing.T, a, _ *host) []*job {
		a.IP("neigh add 192.0.2.9 lladdr 02:00:00:00:00:09 dev eth0")
		needsDaemon := a.run("neigh flush")
		a.startDaemon()
		return []*job{needsDaemon, a.run("resolve 192.0.2.9"), a.run("neigh"), a.run("neigh flush 192.0.2.9"), a.run("neigh"), a.run("neigh flush")}
	})
}

func TestGoldenConnect(t *testing.T) {
	golden(t, func(t *testing.T, a, b *host) []*job {
		l := b.serve("listen :7174 --count 1 --echo --send welcome --private-data-hex 0xC0FFEE --ird 16")
		c := a.run("connect 192.0.2.2:7174 --private-data hi --recv 3 --markers --send ping --send", "\x1b[2J\a")
		c.line = "connect 192.0.2.2:7174 ..."
		return []*job{l, c}
	})
}

func TestGoldenFailures(t *testing.T) {
	golden(t, func(t *testing.T, a, b *host) []*job {
		rejecting := b.serve("listen :7174 --count 1 --reject --private-data no")
		quiet := b.serve("listen :7175 --count 1")
		return []*job{
			rejecting, a.run("connect 192.0.2.2:7174"),
			b.run("listen :7175"),
			a.run("connect 192.0.2.2:7175 --recv 1 --timeout 2s"), quiet,
			a.run("connect 192.0.2.2:9"),
			a.run("connect 203.0.113.1:7174"),
			a.run("connect 192.0.2.2"),
		}
	})
}

func TestGoldenRping(t *testing.T) {
	golden(t, func(t *testing.T, a, b *host) []*job {
		return []*job{b.serve("rping -s -v"), a.run("rping -c -a 2001:db8::2 -C 2 -vV")}
	})
}

func TestGoldenBench(t *testing.T) {
	golden(t, func(t *testing.T, a, b *host) []*job {
		server := b.serve("bench serve :7175 --max-memory 16M")
		lat := a.run("bench lat 192.0.2.2:7175 --op read --duration 100ms")
		server.Await(`served.*lat`)
		bw := a.run("bench bw 192.0.2.2:7175 --op write --size 4KiB --duration 100ms")
		server.Await(`served.*bw`)
		tooBig := a.run("bench bw 192.0.2.2:7175 --size 64M")
		server.Await(`the run needs`)
		return []*job{lat, bw, tooBig, a.run("bench connect 192.0.2.2:7175 --count 1"), server.interrupt()}
	})
}

func TestGoldenDaemon(t *testing.T) {
	golden(t, func(t *testing.T, a, b *host) []*job {
		jobs := []*job{b.run("conns")}
		b.startDaemon()
		watch := b.start("watch")
		watch.Await("watching")
		l := b.serve("listen 192.0.2.2:7174")
		c := a.start("connect 192.0.2.2:7174 --recv 1")
		l.Await("established")
		id := watch.Await(`established\b.*\bid\W+(\d+)`)[1]
		jobs = append(jobs, b.run("conns"), b.run("conns close", id), c)
		watch.Await("disconnected")
		jobs = append(jobs, b.run("conns close", id), l.interrupt())
		watch.Await("listener_closed")
		labtest.Check(t, b.Netlink.LinkSetMTU(b.Link("eth0"), 1400))
		watch.Await("1400")
		return append(jobs, watch.interrupt())
	})
}

func TestGoldenDoctor(t *testing.T) {
	golden(t, func(t *testing.T, a, b *host) []*job {
		b.serve("listen :7174 --private-data hello")
		b.serve("listen :7175 --mpa-rev 1")
		a.startDaemon()
		return []*job{
			a.run("doctor 192.0.2.2:7174"), a.run("doctor 192.0.2.2"), a.run("doctor 192.0.2.2:7175"),
			a.run("doctor 192.0.2.2:9"), a.run("doctor 203.0.113.1:7174"),
		}
	})
}

func TestGoldenDemo(t *testing.T) {
	golden(t, func(t *testing.T, a, _ *host) []*job {
		return []*job{a.run("demo"), a.run("demo --loopback")}
	})
}
