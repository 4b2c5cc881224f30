package netlab_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{
		"cat": func(args []string) error {
			b, err := os.ReadFile(args[0])
			fmt.Printf("%s", b)
			return err
		},
		"sleep": func([]string) error {
			time.Sleep(2 * labtest.Patience)
			return nil
		},
		"parent": func([]string) error {
			h, err := netlab.NewHost("h")
			if err != nil {
				return err
			}
			p, err := h.Start(labtest.RoleCommand("sleep"))
			if err != nil {
				return err
			}
			fmt.Printf("child %d\n", p.Pid())
			return p.Wait()
		},
	})
	m.Run()
}

func TestRefusesTheMachinesNamespace(t *testing.T) {
	if h, err := netlab.Self(); err == nil {
		h.Close()
		t.Error("Self returned the machine's own namespace")
	}
}

func TestCaptureSeesEveryFrameAtWireSize(t *testing.T) {
	for _, addr := range []string{"192.0.2.2:80", "[2001:db8::2]:80"} {
		t.Run(addr, func(t *testing.T) {
			labtest.Run(t, func(t *testing.T, self *labtest.Host) {
				labtest.CheckLeaks(t)
				const size, mtu = 1 << 20, 1400
				peer := labtest.NewHost(t, "peer")
				labtest.Pair(self, peer, mtu)
				self.DisableOffloads("eth0")
				capture := self.Capture("eth0")
				l := peer.Listen(addr)
				client := self.Dial(addr)
				server, err := l.Accept()
				labtest.Check(t, err)
				defer server.Close()
				go func() { _, _ = client.Write(bytes.Repeat([]byte("warp"), size/4)) }()
				_, err = io.CopyN(io.Discard, server, size)
				labtest.Check(t, err)

				sent, longest := 0, 0
				for _, f := range capture.Frames() {
					if f.Outgoing {
						sent += len(f.Data)
						longest = max(longest, len(f.Data))
					}
				}
				if sent < size || longest != mtu+14 {
					t.Errorf("captured %d bytes in frames of up to %d, want over %d in frames of up to %d", sent, longest, size, mtu+14)
				}
			})
		})
	}
}

func TestBridgeJoinsHosts(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		self.AddBridge(netlab.Port{Name: "br0", Addrs: []string{"2001:db8::ff/64"}})
		var hosts []*labtest.Host
		for _, n := range []string{"1", "2"} {
			h := labtest.NewHost(t, n)
			labtest.Veth(self, netlab.Port{Name: "to" + n, Bridge: "br0"}, h, netlab.Port{Name: "eth0", Addrs: []string{"2001:db8::" + n + "/64"}})
			hosts = append(hosts, h)
		}
		hosts[1].Listen(":80")
		for want, h := range map[string]*labtest.Host{"2001:db8::1": hosts[0], "2001:db8::ff": self} {
			if got := h.Dial("[2001:db8::2]:80").LocalAddr().(*net.TCPAddr).IP.String(); got != want {
				t.Errorf("host %s dialled from %s, want %s", h.Name, got, want)
			}
		}
	})
}

func TestSysctlAndSysfsBelongToTheHost(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		peer.Sysctl("net.ipv4.ip_default_ttl", "7")
		for h, want := range map[*labtest.Host]string{self: "64\n", peer: "7\n"} {
			if got := h.Start(labtest.RoleCommand("cat", "/proc/sys/net/ipv4/ip_default_ttl")).Succeed(); got != want {
				t.Errorf("host %s has TTL %q, want %q", h.Name, got, want)
			}
		}
		if got := peer.Start(labtest.RoleCommand("cat", "/sys/class/net/eth0/address"), netlab.Sysfs()).Succeed(); got != "02:00:00:00:00:02\n" {
			t.Errorf("the peer's /sys gives the address %q", got)
		}
	})
}

func TestPrivileges(t *testing.T) {
	for name, tt := range map[string]struct {
		opts []netlab.Option
		uid  int
		caps uint64
	}{
		"none":        {[]netlab.Option{netlab.Caps()}, 0, 0},
		"raw":         {[]netlab.Option{netlab.Caps(unix.CAP_NET_RAW)}, 0, 1 << unix.CAP_NET_RAW},
		"user":        {[]netlab.Option{netlab.User(1234, 1234)}, 1234, 0},
		"user+access": {[]netlab.Option{netlab.User(1234, 1234), netlab.Caps(unix.CAP_NET_RAW)}, 1234, 1 << unix.CAP_NET_RAW},
	} {
		t.Run(name, func(t *testing.T) {
			labtest.Run(t, func(t *testing.T, self *labtest.Host) {
				if tt.uid != 0 {
					labtest.NeedUsers(t)
				}
				status := self.Start(labtest.RoleCommand("cat", "/proc/self/status"), tt.opts...).Succeed()
				for _, want := range []string{fmt.Sprintf("Uid:\t%d\t", tt.uid), fmt.Sprintf("CapEff:\t%016x", tt.caps)} {
					if !strings.Contains(status, want) {
						t.Errorf("the status lacks %q", want)
					}
				}
			})
		})
	}
}

func TestProcessDiesWithItsParent(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		parent := self.Start(labtest.RoleCommand("parent"))
		pid := parent.Await(`child (\d+)\n`)[1]
		parent.Kill()
		labtest.Eventually(t, func() error {
			if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil && !strings.Contains(string(stat), ") Z ") {
				return fmt.Errorf("the child lives on: %s", stat)
			}
			return nil
		})
	})
}

func TestStartReportsAMissingProgram(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		if _, err := self.Host.Start(exec.CommandContext(t.Context(), "/no/such")); err == nil || !strings.Contains(err.Error(), "/no/such") {
			t.Errorf("got %v, want an error that names the program", err)
		}
	})
}

func TestTools(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		self.IP("route add blackhole 198.51.100.0/24")
		if got := self.IP("route"); !strings.HasPrefix(got, "blackhole 198.51.100.0/24") {
			t.Errorf("the routes are %q", got)
		}
		self.Nft("add table inet lab\nadd chain inet lab in { type filter hook input priority 0; policy drop; }")
		if got := self.Nft("list ruleset"); !strings.Contains(got, "policy drop") {
			t.Errorf("the rules are %q", got)
		}
	})
}
