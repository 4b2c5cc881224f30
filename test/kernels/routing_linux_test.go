//go:build interop

package kernels

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/test/internal/vm"
)

// acceptAll has a host accept every connection to an address.
func acceptAll(t *testing.T, h *labtest.Host, address string, cfg cm.ListenConfig) {
	l, err := managerIn(t, h, false).Listen(t.Context(), address, cfg)
	labtest.Check(t, err)
	go func() {
		for req, err := l.Next(t.Context()); err == nil; req, err = l.Next(t.Context()) {
			_, _ = req.Accept(t.Context(), cm.Params{}) // the dialer reports a failure
		}
	}()
}

// printPaths prints, for each "ADDRESS" or "ADDRESS,DEVICE", the source of a plain
// TCP connection, and the paths that Resolve and Dial give.
func printPaths(args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), labtest.Patience)
	defer cancel()
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	for _, arg := range args {
		address, device, _ := strings.Cut(arg, ",")
		dst := netip.AddrPortFrom(netip.MustParseAddr(address), 7174)
		resolved, resolveErr := m.Resolve(resolver.WithDefaultLimit(ctx), dst.Addr(), resolver.Query{Device: device})
		conn, dialErr := m.Dial(ctx, dst.String(), cm.Params{Device: device})
		if err := errors.Join(resolveErr, dialErr); err != nil {
			fmt.Println(cmerr.CodeOf(resolveErr), cmerr.CodeOf(dialErr))
			fmt.Fprintln(os.Stderr, err)
			continue
		}
		for _, p := range []resolver.Path{resolved, conn.Info().Path} {
			fmt.Printf("from %v by %s at %v; ", p.Source, p.Port, p.HardwareAddr)
		}
		if device == "" {
			plain, err := net.Dial("tcp", dst.String())
			if err != nil {
				return err
			}
			fmt.Print("TCP from ", plain.LocalAddr().(*net.TCPAddr).IP)
			plain.Close()
		}
		fmt.Println()
	}
	return nil
}

// Outside the VRF, the same addresses lead by eth1 to a host where nobody listens.
func TestLinuxLookUpFollowsTheVRF(t *testing.T) {
	t.Parallel()
	vm.Run(t, linux612, func(t *testing.T, self *labtest.Host) {
		peer, other := labtest.NewHost(t, "peer"), labtest.NewHost(t, "other")
		labtest.Veth(self, netlab.Port{Name: "eth0"}, peer, netlab.Port{Name: "eth0", MAC: "02:00:00:00:00:02", Addrs: []string{"192.0.2.2/24", "2001:db8::2/64", "fe80::2/64"}})
		labtest.Veth(self, netlab.Port{Name: "eth1", Addrs: []string{"192.0.2.11/24", "2001:db8::11/64"}}, other, netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.2/24", "2001:db8::2/64"}})
		labtest.Veth(self, netlab.Port{Name: "eth2"}, peer, netlab.Port{Name: "eth2", MAC: "02:00:00:00:00:22", Addrs: []string{"10.2.0.2/24"}})
		peer.Configure(netlab.Port{Name: "lo", Addrs: []string{"198.51.100.1/32", "2001:db8:9::1/128"}})
		for _, command := range []string{
			"link add red up type vrf table 10", "link set eth0 address 02:00:00:00:00:01 master red",
			"link add blue up type vrf table 11", "link set eth2 master blue", "address add 10.2.0.1/24 dev eth2",
			"-6 address flush dev eth0", "address add 192.0.2.1/24 dev eth0", "address add 2001:db8::1/64 dev eth0 nodad", "address add fe80::1/64 dev eth0 nodad",
			"route add 198.51.100.1 via 192.0.2.2 vrf red", "route add 2001:db8:9::1 via 2001:db8::2 vrf red",
			"route add unreachable default vrf red metric 9999", "-6 route add unreachable default vrf red metric 9999",
			"route add 10.2.0.0/24 dev eth2 vrf red", "route add 192.0.2.0/24 dev eth0 vrf blue", // leaked both ways
		} {
			self.IP(command)
		}
		acceptAll(t, peer, ":7174", cm.ListenConfig{})
		acceptAll(t, self, ":7174", cm.ListenConfig{Device: "red"})
		program, err := os.Executable()
		labtest.Check(t, err)

		const byEth0 = " by eth0 at 02:00:00:00:00:02; "
		cases := []struct{ dst, source, rest string }{
			{"192.0.2.2", "192.0.2.1", byEth0},
			{"198.51.100.1", "192.0.2.1", byEth0},
			{"2001:db8::2", "2001:db8::1", byEth0},
			{"2001:db8:9::1", "2001:db8::1", byEth0},
			{"fe80::2%eth0", "fe80::1%eth0", byEth0},
			{"192.0.2.1", "192.0.2.1", " by eth0 at 02:00:00:00:00:01; "},
			{"2001:db8::1", "2001:db8::1", " by eth0 at 02:00:00:00:00:01; "},
			{"10.2.0.2", "192.0.2.1", " by eth2 at 02:00:00:00:00:22; "},
			{dst: "203.0.113.1"},
			{dst: "2001:db8:7::1"},
		}
		inVRF := []string{labtest.Program(t, "ip"), "vrf", "exec", "red"}
		unprivileged := []string{labtest.Program(t, "setpriv"), "--bounding-set=-all", "--inh-caps=-all"}
		for name, c := range map[string]struct {
			device  string
			wrapper []string
		}{
			"ip vrf exec":                            {"", inVRF},
			"ip vrf exec, no capabilities":           {"", slices.Concat(inVRF, unprivileged)},
			"ip vrf exec, no capabilities, a device": {"red", slices.Concat(inVRF, unprivileged)},
			"a device":                               {"red", nil},
			"a device, no capabilities":              {"red", unprivileged},
		} {
			var args, want []string
			for _, flow := range cases {
				line := strings.Repeat("from "+flow.source+flow.rest, 2)
				if flow.source == "" {
					line = "no_route no_route"
				} else if c.device == "" {
					line += "TCP from " + strings.TrimSuffix(flow.source, "%eth0")
				}
				args, want = append(args, flow.dst+","+c.device), append(want, line)
			}
			words := slices.Concat(c.wrapper, []string{program}, args)
			cmd := exec.Command(words[0], words[1:]...)
			cmd.Env = labtest.RoleCommand("paths").Env
			self.IP("neighbour flush all")
			if got, want := self.Start(cmd).Succeed(), strings.Join(want, "\n")+"\n"; got != want {
				t.Errorf("%s: got\n%swant\n%s", name, got, want)
			}
		}
	})
}

func TestLinuxWithoutIPv6SaysSo(t *testing.T) {
	t.Parallel()
	vm.Run(t, withoutIPv6, func(t *testing.T, self *labtest.Host) {
		peer := labtest.NewHost(t, "peer")
		labtest.Veth(self, netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.1/24"}}, peer, netlab.Port{Name: "eth0", Addrs: []string{"192.0.2.2/24"}})
		acceptAll(t, peer, ":7174", cm.ListenConfig{})
		m := managerIn(t, self, false)
		for _, dst := range []string{"2001:db8::2", "::1", "fe80::2%eth0"} {
			for _, source := range []string{"", "2001:db8::1"} {
				to := netip.AddrPortFrom(netip.MustParseAddr(dst), 7174)
				from, _ := netip.ParseAddr(source)
				_, resolveErr := m.Resolve(t.Context(), to.Addr(), resolver.Query{Source: from})
				_, dialErr := m.Dial(t.Context(), to.String(), cm.Params{LocalAddr: source})
				for _, err := range []error{resolveErr, dialErr} {
					if !errors.Is(err, cmerr.NoRoute) || !strings.Contains(err.Error(), "ipv6.disable=1") {
						t.Errorf("to %s from %q: got %v", dst, source, err)
					}
				}
			}
		}
		for _, address := range []string{"192.0.2.2:7174", "[::ffff:192.0.2.2]:7174"} {
			if conn, err := m.Dial(t.Context(), address, cm.Params{}); err != nil || conn.Info().Path.Port != "eth0" {
				t.Errorf("%s: %v", address, err)
			}
		}
		for _, wildcard := range []string{":0", "[::]:0", "0.0.0.0:0"} {
			l, err := m.Listen(t.Context(), wildcard, cm.ListenConfig{})
			if err != nil {
				t.Errorf("%s: %v", wildcard, err)
				continue
			}
			peer.Dial(fmt.Sprint("192.0.2.1:", l.Addr().Port()))
		}
	})
}
