//go:build soak

package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A fault can be started and ended. Faults with one target never overlap.
type fault struct {
	target, detail string
	start, end     func() error
}

// A faultKind draws faults. All its randomness is spent before it returns, so
// that the schedule depends on the seed alone.
type faultKind struct {
	name string
	make func(*rand.Rand, *cluster) fault
}

var faultKinds = []faultKind{
	{"loss", func(r *rand.Rand, c *cluster) fault {
		return c.impair(r, impairment{loss: oneOf(r, 0.01, 0.05, 0.3)})
	}},
	{"delay", func(r *rand.Rand, c *cluster) fault {
		delay := oneOf(r, 1, 10, 100) * int(time.Millisecond)
		return c.impair(r, impairment{delay: time.Duration(delay), jitter: time.Duration(delay * r.IntN(2))})
	}},
	{"partition", partition},
	{"link flap", flap},
	{"MTU change", changeMTU},
	{"address change", changeAddress},
	{"MAC change", changeMAC},
	{"route change", changeRoute},
	// The processes of the first host are never killed, so that a slow leak has
	// the whole run to show.
	{"killed client", func(r *rand.Rand, c *cluster) fault { return kill(oneOf(r, oneOf(r, c.hosts[1:]...).clients...)) }},
	{"killed daemon", func(r *rand.Rand, c *cluster) fault { return kill(oneOf(r, c.hosts[1:]...).daemon) }},
	{"stopped client", func(r *rand.Rand, c *cluster) fault { return stop(oneOf(r, oneOf(r, c.hosts...).clients...)) }},
	{"stopped daemon", func(r *rand.Rand, c *cluster) fault { return stop(oneOf(r, c.hosts...).daemon) }},
	{"client out of descriptors", func(r *rand.Rand, c *cluster) fault { return starve(r, oneOf(r, oneOf(r, c.hosts...).clients...)) }},
	{"daemon out of descriptors", func(r *rand.Rand, c *cluster) fault { return starve(r, oneOf(r, c.hosts...).daemon) }},
}

// plug joins a link to the bridge, and unplug parts them. Neither touches the
// carrier, so the host is not told.
func (c *cluster) plug(name string) error {
	return c.self.Netlink.LinkSetMaster(c.self.Link(name), c.self.Link("bridge"))
}

func (c *cluster) unplug(name string) error { return c.self.Netlink.LinkSetNoMaster(c.self.Link(name)) }

func (c *cluster) impair(random *rand.Rand, how impairment) fault {
	h := oneOf(random, c.hosts...)
	how.seed = random.Uint64()
	var stop func()
	return fault{
		target: h.Name + " cable", detail: fmt.Sprintf("loses %v, delays %v+%v", how.loss, how.delay, how.jitter),
		start: func() (err error) {
			if err := errors.Join(c.unplug(h.port), c.plug(h.detour)); err != nil {
				return err
			}
			stop, err = startRelay(h.port, h.relay, how)
			return err
		},
		end: func() error {
			stop()
			return errors.Join(c.unplug(h.detour), c.plug(h.port))
		},
	}
}

func partition(random *rand.Rand, c *cluster) fault {
	h := oneOf(random, c.hosts...)
	return fault{
		target: h.Name + " cable",
		start:  func() error { return c.unplug(h.port) },
		end:    func() error { return c.plug(h.port) },
	}
}

// flap takes down the host's own link, or the far end and so its carrier.
func flap(random *rand.Rand, c *cluster) fault {
	h := oneOf(random, c.hosts...)
	side, name := h.Host, "eth0"
	if random.IntN(2) == 0 {
		side, name = c.self, h.port
	}
	return fault{
		target: h.Name + " configuration", detail: name,
		start: func() error { return side.Netlink.LinkSetDown(side.Link(name)) },
		end:   func() error { return side.Netlink.LinkSetUp(side.Link(name)) },
	}
}

func changeMTU(random *rand.Rand, c *cluster) fault {
	h, mtu := oneOf(random, c.hosts...), oneOf(random, 1280, 1500, 1280+random.IntN(linkMTU-1280))
	return fault{
		target: h.Name + " MTU", detail: fmt.Sprint(mtu),
		start: func() error { return h.Netlink.LinkSetMTU(h.Link("eth0"), mtu) },
		end:   func() error { return h.Netlink.LinkSetMTU(h.Link("eth0"), linkMTU) },
	}
}

func changeAddress(random *rand.Rand, c *cluster) fault {
	h, family := oneOf(random, c.hosts...), random.IntN(2)
	usual, other := prefixes(h.number)[family], prefixes(100 + h.number)[family]
	move := func(from, to string) error {
		old, err1 := netlink.ParseAddr(from)
		fresh, err2 := netlink.ParseAddr(to)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		link := h.Link("eth0")
		return errors.Join(h.Netlink.AddrDel(link, old), h.Netlink.AddrAdd(link, fresh))
	}
	return fault{
		target: h.Name + " configuration", detail: other,
		start: func() error { return move(usual, other) },
		end:   func() error { return move(other, usual) },
	}
}

// changeMAC is for good, and unannounced: neighbours keep the old address until
// they find out.
func changeMAC(random *rand.Rand, c *cluster) fault {
	h := oneOf(random, c.hosts...)
	mac := net.HardwareAddr{2, 0, 0, byte(h.number), byte(random.Uint32()), byte(random.Uint32())}
	return fault{
		target: h.Name + " MAC", detail: mac.String(),
		start: func() error { return h.Netlink.LinkSetHardwareAddr(h.Link("eth0"), mac) },
		end:   func() error { return nil },
	}
}

// changeRoute sends one host's packets for another through a third, or nowhere.
func changeRoute(random *rand.Rand, c *cluster) fault {
	order, family := random.Perm(hostCount), random.IntN(2)
	h := c.hosts[order[0]]
	route := &netlink.Route{
		Dst:  netlink.NewIPNet(net.ParseIP(addresses(order[1] + 1)[family])),
		Type: oneOf(random, unix.RTN_UNICAST, unix.RTN_UNICAST, unix.RTN_BLACKHOLE, unix.RTN_UNREACHABLE, unix.RTN_PROHIBIT),
	}
	if route.Type == unix.RTN_UNICAST {
		route.Gw, route.LinkIndex = net.ParseIP(addresses(order[2] + 1)[family]), h.Link("eth0").Attrs().Index
		route.SetFlag(netlink.FLAG_ONLINK)
	}
	return fault{
		target: h.Name + " configuration", detail: fmt.Sprintf("to %v: type %d, gateway %v", route.Dst, route.Type, route.Gw),
		start: func() error { return h.Netlink.RouteAdd(route) },
		end:   func() error { return h.Netlink.RouteDel(route) },
	}
}

func kill(p *process) fault {
	return fault{
		target: p.name,
		start:  func() error { p.kill(); return nil },
		end: func() error {
			err := p.start()
			if err == nil && p != p.host.daemon {
				p.tell(commandRun)
			}
			return err
		},
	}
}

func stop(p *process) fault {
	return fault{
		target: p.name,
		start:  func() error { return p.Signal(syscall.SIGSTOP) },
		end:    func() error { return p.Signal(syscall.SIGCONT) },
	}
}

// starve lowers a process's limit on descriptors to about what it holds at
// rest, so that some of its attempts to open one fail, or all.
func starve(random *rand.Rand, p *process) fault {
	spare := random.IntN(8) - 2
	var usual unix.Rlimit
	return fault{
		target: p.name, detail: fmt.Sprintf("has %d to spare", spare),
		start: func() error {
			p.tell(commandReport) // a process that is still starting could not even load
			p.answer()
			if err := unix.Prlimit(p.Pid(), unix.RLIMIT_NOFILE, nil, &usual); err != nil {
				return err
			}
			return unix.Prlimit(p.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(p.baseline.Descriptors + spare), Max: usual.Max}, nil)
		},
		end: func() error { return unix.Prlimit(p.Pid(), unix.RLIMIT_NOFILE, &usual, nil) },
	}
}
