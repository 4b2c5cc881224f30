//go:build interop

package kernels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/vm"
)

// managerIn opens a manager in h, until the test ends.
func managerIn(t *testing.T, h *labtest.Host, daemon bool) (m *cm.Manager) {
	labtest.Check(t, h.Do(func() (err error) {
		if !daemon {
			m, err = cm.Open(cm.Config{})
			return err
		}
		s, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "s")})
		if err != nil {
			return err
		}
		t.Cleanup(func() { s.Close() })
		m, err = client.Open(t.Context(), client.Config{Socket: s.Socket()})
		return err
	}))
	t.Cleanup(func() { m.Close() })
	return m
}

// callWildcard connects from one manager to host, where the other listens on every
// address, and returns the ID that accepted.
func callWildcard(t *testing.T, from, to *cm.Manager, host string) *rdmacm.ID {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	l, err := rdmacm.CreateID(to, nil, nil)
	labtest.Check(t, err)
	defer l.Destroy()
	labtest.Check(t, l.Listen(0))
	dialed := make(chan error, 1)
	go func() {
		c, err := from.Dial(ctx, fmt.Sprint(host, ":", l.LocalAddr().Port()), cm.Params{})
		if err == nil {
			err = c.Send(ctx, []byte("hello"))
		} else {
			cancel()
		}
		dialed <- err
	}()
	id, err := l.GetRequest(ctx)
	if err == nil {
		t.Cleanup(id.Destroy)
		err = id.Accept(nil)
	}
	labtest.Check(t, cmp.Or(<-dialed, err))
	if got, err := id.Conn().RecvMessage(ctx); err != nil || string(got) != "hello" {
		t.Fatalf("received %q, %v", got, err)
	}
	return id
}

// The main table would send the replies by decoy0.
func TestLinuxListenerNamesThePortInAVRF(t *testing.T) {
	t.Parallel()
	vm.Run(t, linux612, func(t *testing.T, self *labtest.Host) {
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		self.IP("link add red up type vrf table 10")
		self.IP("link set eth0 master red")
		self.IP("addr replace 2001:db8::1/64 dev eth0 nodad")
		self.IP("link add decoy0 up type dummy")
		self.IP("route add default dev decoy0")
		self.IP("-6 route add default dev decoy0")
		self.Sysctl("net.ipv4.tcp_l3mdev_accept", "1")
		for _, daemon := range []bool{false, true} {
			from, to := managerIn(t, peer, false), managerIn(t, self, daemon)
			for _, host := range []string{"192.0.2.1", "[2001:db8::1]"} {
				id := callWildcard(t, from, to, host)
				if path := id.Conn().Info().Path; path.Port != "eth0" || id.Device() != "eth0" || path.HardwareAddr.String() != "02:00:00:00:00:02" {
					t.Errorf("%s, with daemon %v: device %q and %+v", host, daemon, id.Device(), path)
				}
			}
		}
	})
}

// Outside the VRF, where the daemon runs, there is no route to the peer.
func TestLinuxProgramStaysInItsVRF(t *testing.T) {
	t.Parallel()
	cmctl := labtest.Build(t, "cmd/cmctl")
	vm.Run(t, linux612, func(t *testing.T, self *labtest.Host) {
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		// "ip vrf exec" uses a cgroup that is named after the VRF, and the guest's tests share their cgroups.
		self.IP("link add green up type vrf table 10")
		self.IP("link set eth0 master green")
		self.IP("addr replace 2001:db8::1/64 dev eth0 nodad")
		daemon, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "s")})
		labtest.Check(t, err)
		defer daemon.Close()
		acceptAll(t, peer, ":7174", cm.ListenConfig{})
		from := managerIn(t, peer, false)

		for _, way := range []string{"--embedded", "--socket=" + daemon.Socket()} {
			start := func(args ...string) *labtest.Process {
				return self.Start(exec.Command(labtest.Program(t, "ip"), append([]string{"vrf", "exec", "green", cmctl, way}, args...)...))
			}
			if out := start("resolve", "192.0.2.2").Succeed(); !strings.Contains(out, "dev eth0") {
				t.Errorf("%s: %s", way, out)
			}
			start("connect", "[2001:db8::2]:7174").Await("established(?s:.*) on eth0")

			l := start("listen", ":0")
			port := l.Await(`listening.*:(\d+)\s`)[1]
			for _, host := range []string{"192.0.2.1", "[2001:db8::1]"} {
				_, err := from.Dial(t.Context(), host+":"+port, cm.Params{})
				labtest.Check(t, err)
			}
			l.Await("(?s) on eth0.* on eth0")
		}
	})
}

func TestLinuxWithoutIPv6Listens(t *testing.T) {
	t.Parallel()
	vm.Run(t, withoutIPv6, func(t *testing.T, self *labtest.Host) {
		peer := labtest.NewHost(t, "peer")
		labtest.Veth(self, netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.1/24"}}, peer, netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.2/24"}})
		for _, daemon := range []bool{false, true} {
			m := managerIn(t, self, daemon)
			callWildcard(t, managerIn(t, peer, false), m, "192.0.2.1")
			_, err := m.Listen(t.Context(), "[::]:0", cm.ListenConfig{})
			labtest.Check(t, err)

			_, specific := m.Listen(t.Context(), "[::1]:0", cm.ListenConfig{})
			_, only := m.Listen(t.Context(), ":0", cm.ListenConfig{IPv6Only: true})
			_, dial := m.Dial(t.Context(), "[2001:db8::2]:7174", cm.Params{})
			for _, err := range []error{specific, only, dial} {
				if !errors.Is(err, cmerr.NoRoute) || !strings.Contains(err.Error(), "IPv6") {
					t.Errorf("got %v, want no_route because of IPv6", err)
				}
			}
		}
	})
}
