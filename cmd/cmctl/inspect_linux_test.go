package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/version"
	"github.com/warpcm/warpcm/transport"
)

// connectionID returns the id of the host's one handed-off connection.
func (h *host) connectionID() string {
	h.t.Helper()
	return fmt.Sprintf("%.0f", h.run("conns --kind handed-off").last(0)["id"])
}

// awaitShown repeats conns show until ok accepts its output.
func (h *host) awaitShown(id string, ok func(object) bool) (o object) {
	h.t.Helper()
	labtest.Eventually(h.t, func() error {
		if o = h.run("conns show", id).last(0); !ok(o) {
			time.Sleep(300 * time.Millisecond) // each try costs a process
			return fmt.Errorf("conns show gives %v", o)
		}
		return nil
	})
	return o
}

func stuckOn(reason transport.Wait) func(object) bool {
	return func(o object) bool {
		return o["activity"] == "stuck" && o["stuck_us"].(float64) >= 1e6 && o["waiting"].([]any)[0].(object)["reason"] == string(reason)
	}
}

// says runs a command for text, which must match each pattern.
func (h *host) says(line string, patterns ...string) {
	h.t.Helper()
	text := *h
	text.form = "--json=false"
	out := text.start(line).Succeed()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(out) {
			h.t.Errorf("cmctl %s does not print %#q:\n%s", line, pattern, out)
		}
	}
}

func TestShowAnIdleConnection(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	a.startDaemon()
	b.serve("listen :7174 --echo")
	c := a.start("connect 192.0.2.2:7174 --send one --send two --recv 3 --timeout 2m")
	c.Await("74776f")
	id := a.connectionID()
	o := a.awaitShown(id, func(o object) bool { return o["activity"] == "idle" })
	sent, received, tcp := o["sent"].(object), o["received"].(object), o["tcp"].(object)
	if sent["sends"] != 2.0 || received["sends"] != 2.0 || received["bytes"] != 56.0 || sent["writes"] != 0.0 || sent["reads"] != 0.0 || sent["atomics"] != 0.0 ||
		tcp["rtt_us"].(float64) <= 0 || tcp["retransmits"] == nil || o["queues"].(object)["receives"] != 1.0 || len(o["waiting"].([]any)) != 0 || o["pid"] != float64(c.Pid()) {
		t.Errorf("got %v", o)
	}
	a.run("conns show 5").fails("invalid", "no connection with id 5")
}

// slowLink limits what the host sends, which spares the CPU.
func (h *host) slowLink() {
	h.Run("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "16mbit", "burst", "16k", "limit", "1m")
	h.Sysctl("net.ipv4.tcp_wmem", "4096 16384 131072") // so that the socket takes data often
}

// The kernel must find a socket of either family, and one that is bound to a device.
func TestShowAStoppedProgram(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ listen, connect string }{
		{":7174", "192.0.2.2:7174 --dev eth0"},
		{"[2001:db8::2]:7174", "[2001:db8::2]:7174"},
	} {
		t.Run(tt.listen, func(t *testing.T) {
			t.Parallel()
			a, b := twoHosts(t)
			a.startDaemon()
			b.startDaemon()
			a.slowLink()
			server := b.serve("bench serve --timeout 2m " + tt.listen)
			sender := a.start("bench bw --op write --size 64k --duration 2m --timeout 2m " + tt.connect)
			labtest.Eventually(t, func() error {
				if a.run("conns").Stdout() == "" || !strings.Contains(b.run("conns").Stdout(), "handed_off") {
					return fmt.Errorf("there is no connection yet")
				}
				return nil
			})
			near, far := a.connectionID(), b.connectionID()
			b.awaitShown(far, func(o object) bool {
				served, _ := o["served"].(object)
				return served != nil && served["write_bytes"] != 0.0
			})
			labtest.Check(t, server.Signal(syscall.SIGSTOP))

			o := b.awaitShown(far, stuckOn(transport.WaitClient))
			if o["owner_state"] != "stopped" || o["sent"] != nil || o["queues"] != nil || o["tcp"].(object)["unread"] == 0.0 {
				t.Errorf("got %v", o)
			}
			b.says("conns show "+far, `^activity +stuck: no progress for`, `^waiting for a client that is not reading`, `^note .* is stopped .*only TCP's figures`, `^round trip +\d`)

			labtest.Check(t, sender.Signal(syscall.SIGSTOP))
			a.awaitShown(near, func(o object) bool { return o["owner_state"] == "stopped" && o["tcp"] != nil })
			labtest.Check(t, sender.Signal(syscall.SIGCONT))
			a.awaitShown(near, func(o object) bool { return o["owner_state"] == nil && o["sent"] != nil && o["activity"] == "stuck" })
		})
	}
}

func TestTopShowsABusyConnectionUntilItsPacketsAreLost(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	a.startDaemon()
	a.slowLink()
	b.serve("bench serve :7174 --timeout 2m")
	a.start("bench bw 192.0.2.2:7174 --op write --size 16k --duration 2m --timeout 2m")
	labtest.Eventually(t, func() error {
		j := a.run("top --count 2 --interval 300ms")
		if j.Stdout() == "" {
			return fmt.Errorf("there is no connection yet")
		}
		reports := j.objects(0)
		for _, o := range reports {
			if rate, _ := o["sent_bytes_per_s"].(float64); len(reports) != 2 || o["activity"] == "stuck" || o["activity"] == "idle" || rate == 0 || o["sent_ops_per_s"] == nil {
				return fmt.Errorf("top gives %v", reports)
			}
		}
		return nil
	})
	a.says("top -n 1 --interval 10ms", `1 connection, sent `, `^ID +PROGRAM +SENT +RECEIVED`, `B/s .* 192\.0\.2\.2:7174 `)
	a.says("top -n 1 --interval 10ms --remote :1", `0 connections`)

	a.Nft("table inet lost { chain in { type filter hook input priority 0; tcp sport 7174 drop; }; }")
	if o := a.awaitShown(a.connectionID(), stuckOn(transport.WaitNetwork)); o["tcp"].(object)["retransmits"] == 0.0 {
		t.Errorf("got %v", o)
	}
}

func TestRates(t *testing.T) {
	at := func(second int64, engine bool, bytes uint64) *client.Inspection {
		in := &client.Inspection{Time: time.Unix(second, 0), HasEngine: engine}
		in.Snapshot.TCP = &transport.TCPStats{BytesAcked: bytes + 100, BytesReceived: 2 * bytes}
		if engine {
			in.Snapshot.Sent = transport.Traffic{Bytes: bytes, Sends: bytes / 100, Reads: bytes / 1000}
		}
		return in
	}
	if r := ratesOf(at(1, true, 1000), at(3, true, 5000)); r.SentBytes != 2000 || *r.SentOps != 22 || r.ReceivedBytes != 0 {
		t.Errorf("from the engine: %+v", r)
	}
	if r := ratesOf(at(1, false, 1000), at(3, true, 5000)); *r != (rates{SentBytes: 2000, ReceivedBytes: 4000}) {
		t.Errorf("from TCP: %+v", r)
	}
	if r := ratesOf(nil, at(3, true, 5000)); r != nil {
		t.Errorf("from one sample: %+v", r)
	}
}

func TestStatusAndRegions(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	socket := a.startDaemon()
	l := a.serve("listen :7174")

	conn, err := grpc.NewClient("passthrough:///daemon", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (c net.Conn, err error) {
			return c, a.Do(func() error { c, err = net.Dial("unix", socket); return err })
		}))
	labtest.Check(t, err)
	defer conn.Close()
	api := pb.NewConnectionManagerServiceClient(conn)
	stream, err := api.OpenDomain(t.Context(), &pb.OpenDomainRequest{})
	labtest.Check(t, err)
	domain, err := stream.Recv()
	labtest.Check(t, err)
	region, err := api.Register(t.Context(), &pb.RegisterRequest{DomainId: domain.DomainId, Length: 1 << 20, RemoteRead: true, RemoteAtomic: true})
	labtest.Check(t, err)

	if o := a.run("regions").last(0); o["id"] != float64(region.RegionId) || o["length"] != float64(1<<20) || fmt.Sprint(o["access"]) != "[read atomic]" || o["pid"] != float64(os.Getpid()) {
		t.Errorf("regions gives %v", o)
	}
	if out := a.start(fmt.Sprint("regions --pid ", l.Pid())).Succeed(); out != "" {
		t.Errorf("the listener has the regions %s", out)
	}
	a.says("regions", `any +1048576 +read,atomic +private`)

	o := a.run("status").last(0)
	holdsListener := func(c any) bool {
		return c.(object)["pid"] == float64(l.Pid()) && c.(object)["holds"].(object)["listeners"] == 1.0
	}
	if o["version"] != version.String() || o["uptime_us"].(float64) <= 0 || len(o["capabilities"].(object)) != 3 || len(o["quotas"].([]any)) != 5 ||
		!slices.ContainsFunc(o["clients"].([]any), holdsListener) {
		t.Errorf("status gives %v", o)
	}
	a.says("status", `--max-listeners +1 +1024 +0%`, `--max-hosted-memory +1 MiB +1 GiB`)
}

func TestFilters(t *testing.T) {
	connection := func(id uint64, kind client.Kind, uid uint32, program, local, remote, port string) client.Connection {
		c := client.Connection{ID: id, Kind: kind, UID: uid, PID: 100 + int(id), Program: program, Local: netip.MustParseAddrPort(local)}
		c.Remote, _ = netip.ParseAddrPort(remote)
		c.Info.Path.Port = port
		return c
	}
	all := []client.Connection{
		connection(1, client.KindListener, 0, "rping", "[::]:7174", "", ""),
		connection(2, client.KindHandedOff, 0, "rping", "192.0.2.1:7174", "192.0.2.2:40000", "eth0"),
		connection(3, client.KindHosted, 1000, "a_very_long_pro", "[fe80::1%eth1]:40001", "[fe80::2%eth1]:7471", "eth1"),
	}
	for line, want := range map[string]string{
		"":                                   "123",
		"--program /usr/bin/rping":           "12",
		"--program a_very_long_program":      "3",
		"--program rp":                       "",
		"--pid 102":                          "2",
		"--user root":                        "12",
		"--user 1000":                        "3",
		"--kind Handed-Off":                  "2",
		"--local 7174":                       "12",
		"--local :7174 --kind listener":      "1",
		"--remote 192.0.2.2":                 "2",
		"--remote 192.0.2.2:1":               "",
		"--remote 192.0.2.0/24":              "2",
		"--remote fe80::2":                   "3",
		"--remote [fe80::2%eth0]:7471":       "",
		"--dev eth1":                         "3",
		"--remote node2":                     "refused",
		"--kind open":                        "refused",
		"--user no-such-user-on-any-machine": "refused",
	} {
		var f connFilter
		flags := pflag.NewFlagSet("conns", pflag.ContinueOnError)
		f.addFlags(flags)
		got := "refused"
		if flags.Parse(strings.Fields(line)) == nil {
			got = ""
			for _, c := range f.apply(slices.Clone(all)) {
				got += fmt.Sprint(c.ID)
			}
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}
