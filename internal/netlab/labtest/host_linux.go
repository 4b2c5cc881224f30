package labtest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/warpcm/warpcm/internal/netlab"
)

// A Host is a [netlab.Host] that belongs to a test. The methods declared here
// end that test when they fail, so only its goroutine may call them.
type Host struct {
	*netlab.Host
	t testing.TB
}

// Self returns the host in which the test runs, under [Main] or [Run].
func Self(t testing.TB) *Host {
	t.Helper()
	return adopt(t, netlab.Self)
}

// NewHost makes another host, under [Main] or [Run].
func NewHost(t testing.TB, name string) *Host {
	t.Helper()
	return adopt(t, func() (*netlab.Host, error) { return netlab.NewHost(name) })
}

func adopt(t testing.TB, open func() (*netlab.Host, error)) *Host {
	t.Helper()
	if !netlab.Inside() {
		if err := netlab.Available(); err != nil {
			Unavailable(t, "%v", err)
		}
	}
	h, err := open()
	Check(t, err)
	t.Cleanup(h.Close)
	return &Host{h, t}
}

// For returns the same host for use by a subtest.
func (h *Host) For(t testing.TB) *Host { return &Host{h.Host, t} }

// Veth joins two hosts, as [netlab.Veth] does.
func Veth(a *Host, aPort netlab.Port, b *Host, bPort netlab.Port) {
	a.t.Helper()
	Check(a.t, netlab.Veth(a.Host, aPort, b.Host, bPort))
}

// Pair joins two hosts by a veth that both call eth0. Host a is 192.0.2.1/24,
// 2001:db8::1/64 and 02:00:00:00:00:01; the addresses of b end in 2.
func Pair(a, b *Host, mtu int) {
	a.t.Helper()
	port := func(n string) netlab.Port {
		return netlab.Port{
			Name: "eth0", MTU: mtu, MAC: "02:00:00:00:00:0" + n,
			Addrs: []string{"192.0.2." + n + "/24", "2001:db8::" + n + "/64"},
		}
	}
	Veth(a, port("1"), b, port("2"))
}

// AddBridge makes a bridge, as [netlab.Host.AddBridge] does.
func (h *Host) AddBridge(p netlab.Port) {
	h.t.Helper()
	Check(h.t, h.Host.AddBridge(p))
}

// Configure changes a link, as [netlab.Host.Configure] does.
func (h *Host) Configure(p netlab.Port) {
	h.t.Helper()
	Check(h.t, h.Host.Configure(p))
}

// DisableOffloads makes a link send frames as a real wire would carry them.
func (h *Host) DisableOffloads(name string) {
	h.t.Helper()
	Check(h.t, h.Host.DisableOffloads(name))
}

// Sysctl sets one of the host's kernel parameters.
func (h *Host) Sysctl(key, value string) {
	h.t.Helper()
	Check(h.t, h.Host.Sysctl(key, value))
}

// Link returns the current state of a link, for use with h.Netlink.
func (h *Host) Link(name string) netlink.Link {
	h.t.Helper()
	link, err := h.Netlink.LinkByName(name)
	Check(h.t, err)
	return link
}

// IP runs ip(8) with the words of args, and returns its output. It calls
// [Unavailable] if the program is missing.
func (h *Host) IP(args string) string {
	h.t.Helper()
	return h.Run("ip", strings.Fields(args)...)
}

// Nft runs nft(8) on a script, and returns its output. It calls [Unavailable]
// if the program is missing.
func (h *Host) Nft(script string) string {
	h.t.Helper()
	return h.Run("nft", script)
}

// Run runs a [Program], which must succeed within [Patience], and returns its
// standard output.
func (h *Host) Run(program string, args ...string) string {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	out, err := h.Host.Run(ctx, Program(h.t, program), args...)
	if err != nil {
		h.t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// Listen opens a plain TCP listener in the host, until the test ends.
func (h *Host) Listen(addr string) *net.TCPListener {
	h.t.Helper()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	var l net.Listener
	Check(h.t, h.Do(func() (err error) {
		l, err = config.Listen(h.t.Context(), "tcp", addr)
		return err
	}))
	h.t.Cleanup(func() { _ = l.Close() })
	return l.(*net.TCPListener)
}

// Dial opens a plain TCP connection from the host to a numeric address, until
// the test ends.
func (h *Host) Dial(addr string) *net.TCPConn {
	h.t.Helper()
	dialer := net.Dialer{Timeout: Patience}
	var conn net.Conn
	Check(h.t, h.Do(func() (err error) {
		conn, err = dialer.DialContext(h.t.Context(), "tcp", addr)
		return err
	}))
	h.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

// A Capture is a [netlab.Capture] that belongs to a test.
type Capture struct {
	*netlab.Capture
	t testing.TB
}

// Capture records a link's frames until the test ends.
func (h *Host) Capture(name string) *Capture {
	h.t.Helper()
	return h.CaptureBulk(name, 0)
}

// CaptureBulk is Capture for a link that is to carry about so many bytes at full speed.
func (h *Host) CaptureBulk(name string, bytes int) *Capture {
	h.t.Helper()
	c, err := h.Host.Capture(name, bytes)
	Check(h.t, err)
	h.t.Cleanup(c.Close)
	return &Capture{c, h.t}
}

// Frames returns every frame that crossed the link before the call.
func (c *Capture) Frames() []netlab.Frame {
	c.t.Helper()
	frames, err := c.Capture.Frames()
	Check(c.t, err)
	return frames
}

// A Process is a [netlab.Process] that belongs to a test.
type Process struct {
	*netlab.Process
	t testing.TB
}

// Start starts cmd in the host, and kills it when the test ends. The test fails
// if the process reported a data race, and shows its output if it has failed.
// Call [NeedUsers] before using [netlab.User].
func (h *Host) Start(cmd *exec.Cmd, opts ...netlab.Option) *Process {
	h.t.Helper()
	cmd.Env = append(cmd.Environ(), promptExit())
	p, err := h.Host.Start(cmd, opts...)
	Check(h.t, err)
	h.t.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Stderr(), "WARNING: DATA RACE") {
			h.t.Errorf("%v has a data race", p)
		}
		if h.t.Failed() && p.Stdout()+p.Stderr() != "" {
			h.t.Logf("output of %v in host %s:\n%s%s", p, h.Name, tail(p.Stdout()), tail(p.Stderr()))
		}
	})
	return &Process{p, h.t}
}

// promptExit is the setting that keeps the race detector from lingering for a
// second when a process exits.
func promptExit() string { return "GORACE=" + os.Getenv("GORACE") + " atexit_sleep_ms=0" }

func tail(s string) string { return s[max(0, len(s)-16<<10):] }

// Await waits until either output stream, read from its beginning, matches a
// regular expression. It returns the match and its groups.
func (p *Process) Await(pattern string) []string {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	match, err := p.Process.Await(ctx, regexp.MustCompile(pattern))
	Check(p.t, err)
	return match
}

// Exit waits for the process to end, and returns its exit status.
func (p *Process) Exit() int {
	p.t.Helper()
	select {
	case <-p.Done():
	case <-time.After(Patience):
		p.t.Fatalf("%v is still running after %v", p, Patience)
	}
	return p.ExitCode()
}

// Succeed waits for the process to end with status 0, and returns its standard
// output.
func (p *Process) Succeed() string {
	p.t.Helper()
	if p.Exit() != 0 {
		p.t.Fatalf("%v: %v", p, p.Wait())
	}
	return p.Stdout()
}
