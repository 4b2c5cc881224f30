package resolver

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/routing"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"resolve": resolveRole, "connect": connectRole})
	labtest.Main(m)
}

var (
	ip = netip.MustParseAddr

	// The addresses that labtest.Pair gives its second host, and one for it to move to.
	peer4, peer6      = ip("192.0.2.2"), ip("2001:db8::2")
	peerMAC, movedMAC = mac("02:00:00:00:00:02"), mac("02:00:00:00:00:22")
)

const peerPort = 7174

func mac(s string) (a routing.HardwareAddr) {
	if err := a.UnmarshalText([]byte(s)); err != nil {
		panic(err)
	}
	return a
}

// pair returns two new hosts joined by eth0.
func pair(t testing.TB) (host, peer *labtest.Host) {
	host, peer = labtest.NewHost(t, "host"), labtest.NewHost(t, "peer")
	labtest.Pair(host, peer, 1500)
	return host, peer
}

// open returns a resolver in a host. It has every capability.
func open(t testing.TB, h *labtest.Host, config Config) *Resolver {
	t.Helper()
	return openOn(t, h, config, openNative)
}

// openOn is open with another system in place of the native one.
func openOn(t testing.TB, h *labtest.Host, config Config, open opener) (r *Resolver) {
	t.Helper()
	labtest.Check(t, h.Do(func() (err error) { r, err = newResolver(config, open); return err }))
	t.Cleanup(func() { r.Close() })
	return r
}

// eachFamily runs a parallel subtest for each of the peer's addresses.
func eachFamily(t *testing.T, test func(t *testing.T, dst netip.Addr)) {
	t.Parallel()
	for name, dst := range map[string]netip.Addr{"IPv4": peer4, "IPv6": peer6} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, dst) })
	}
}

// batch runs ip(8) commands, one to a line.
func batch(t testing.TB, h *labtest.Host, commands ...string) {
	t.Helper()
	batchIn(t, h, "-oneline", commands...)
}

// batchIn is batch with an option for every command, such as their family.
func batchIn(t testing.TB, h *labtest.Host, option string, commands ...string) {
	t.Helper()
	cmd := exec.Command(labtest.Program(t, "ip"), option, "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	p, err := h.Host.Start(cmd)
	labtest.Check(t, err)
	if err := p.Wait(); err != nil {
		t.Fatalf("%v: %s\n%s", err, p.Stderr(), strings.Join(commands, "\n"))
	}
}

func mustResolve(t testing.TB, r *Resolver, dst netip.Addr, q Query) Path {
	t.Helper()
	path, err := r.Resolve(t.Context(), dst, q)
	labtest.Check(t, err)
	return path
}

// resolveUntil repeats a resolve until ok accepts the result.
func resolveUntil(t testing.TB, r *Resolver, dst netip.Addr, q Query, ok func(Path, error) bool) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if path, err := r.Resolve(t.Context(), dst, q); !ok(path, err) {
			return fmt.Errorf("the answer is still %+v, %v", path, err)
		}
		return nil
	})
}

func wantError(t testing.TB, err error, code cmerr.Code, phase cmerr.Phase, text string) {
	t.Helper()
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok || e.Code != code || e.Phase != phase || !strings.Contains(e.Message, text) {
		t.Errorf("got error %#v, want %s in phase %s that says %q", err, code, phase, text)
	}
}

// isRequest reports whether an Ethernet frame is an ARP request or a neighbour
// solicitation for target.
func isRequest(b []byte, target netip.Addr) bool {
	var asked netip.Addr
	switch {
	case len(b) >= 42 && binary.BigEndian.Uint16(b[12:]) == unix.ETH_P_ARP && b[21] == 1:
		asked = netip.AddrFrom4([4]byte(b[38:]))
	case len(b) >= 78 && binary.BigEndian.Uint16(b[12:]) == unix.ETH_P_IPV6 && b[20] == unix.IPPROTO_ICMPV6 && b[54] == 135:
		asked = netip.AddrFrom16([16]byte(b[62:]))
	}
	return asked == target
}

// requests counts the requests for target that the capturing host sent.
func requests(c *labtest.Capture, target netip.Addr) (n int) {
	for _, f := range c.Frames() {
		if f.Outgoing && isRequest(f.Data, target) {
			n++
		}
	}
	return n
}

func wantRequests(t testing.TB, c *labtest.Capture, target netip.Addr, want int) {
	t.Helper()
	if got := requests(c, target); got != want {
		t.Errorf("%d requests for %v crossed the link, want %d", got, target, want)
	}
}

func awaitRequest(t testing.TB, c *labtest.Capture, target netip.Addr) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if requests(c, target) == 0 {
			return fmt.Errorf("no request for %v yet", target)
		}
		return nil
	})
}

// connect makes a connection in the way that the package documents, from the
// calling thread's namespace.
func connect(ctx context.Context, r *Resolver, dst netip.AddrPort, q Query) (conn net.Conn, prepared, confirmed Path, err error) {
	q.DestinationPort = dst.Port()
	if prepared, err = r.Prepare(ctx, dst.Addr(), q); err != nil {
		return nil, Path{}, Path{}, err
	}
	dialer := net.Dialer{
		LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(prepared.Source, q.SourcePort)),
		Control: func(_, _ string, c syscall.RawConn) (err error) {
			return errors.Join(r.Control(c, q), c.Control(func(fd uintptr) {
				if !prepared.Predicted {
					err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
				}
			}), err)
		},
	}
	if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(prepared.Destination, dst.Port()).String()); err != nil {
		return nil, Path{}, Path{}, err
	}
	confirmed, err = r.Confirm(prepared, conn.LocalAddr().(*net.TCPAddr).AddrPort(), dst, q)
	return conn, prepared, confirmed, err
}

// An outcome is what a role prints.
type outcome struct {
	Caps        Capabilities
	First, Then Path // two resolves, or a prepared and a confirmed path
	Took        time.Duration
}

func runRole(args []string, work func(*Resolver, netip.Addr, Query, *outcome) error) error {
	r, err := New(Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	var q Query
	if err := json.Unmarshal([]byte(args[1]), &q); err != nil {
		return err
	}
	out, start := outcome{Caps: r.Capabilities()}, time.Now()
	if err := work(r, ip(args[0]), q, &out); err != nil {
		return err
	}
	out.Took = time.Since(start)
	return json.NewEncoder(os.Stdout).Encode(out)
}

func resolveRole(args []string) error {
	return runRole(args, func(r *Resolver, dst netip.Addr, q Query, out *outcome) (err error) {
		if out.First, err = r.Resolve(context.Background(), dst, q); err == nil {
			out.Then, err = r.Resolve(context.Background(), dst, q)
		}
		return err
	})
}

func connectRole(args []string) error {
	return runRole(args, func(r *Resolver, dst netip.Addr, q Query, out *outcome) (err error) {
		_, out.First, out.Then, err = connect(context.Background(), r, netip.AddrPortFrom(dst, peerPort), q)
		return err
	})
}

// withCaps runs a role in a process that really has only the given capabilities.
func withCaps(t testing.TB, h *labtest.Host, caps Capabilities, role string, dst netip.Addr, q Query) (out outcome) {
	t.Helper()
	var keep []uintptr
	for number, held := range map[uintptr]bool{unix.CAP_NET_RAW: caps.NetRaw, unix.CAP_NET_ADMIN: caps.NetAdmin, unix.CAP_CHOWN: caps.Chown} {
		if held {
			keep = append(keep, number)
		}
	}
	query, err := json.Marshal(q)
	labtest.Check(t, err)
	cmd := labtest.RoleCommand(role, dst.String(), string(query))
	labtest.Check(t, json.Unmarshal([]byte(h.Start(cmd, netlab.Caps(keep...)).Succeed()), &out))
	if out.Caps != caps {
		t.Fatalf("the resolver found capabilities %+v, want %+v", out.Caps, caps)
	}
	return out
}

// eachCapabilitySet runs a parallel subtest for each mix of the two that probing uses.
func eachCapabilitySet(t *testing.T, test func(t *testing.T, caps Capabilities)) {
	for name, caps := range map[string]Capabilities{
		"none": {}, "raw": {NetRaw: true}, "admin": {NetAdmin: true}, "both": {NetRaw: true, NetAdmin: true},
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, caps) })
	}
}

type result struct {
	path Path
	err  error
}

// resolveLater starts a resolve, and returns the channel for its result.
func resolveLater(t testing.TB, r *Resolver, dst netip.Addr) <-chan result {
	c := make(chan result, 1)
	go func() {
		path, err := r.Resolve(t.Context(), dst, Query{})
		c <- result{path, err}
	}()
	return c
}

func openLinks(r *Resolver) int {
	r.links.mu.Lock()
	defer r.links.mu.Unlock()
	return len(r.links.open)
}
