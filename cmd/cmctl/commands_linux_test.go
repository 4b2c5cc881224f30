package main

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

// has checks some fields of o, written as "name=value name=value".
func has(t *testing.T, o object, fields string) {
	t.Helper()
	for field := range strings.FieldsSeq(fields) {
		if name, want, _ := strings.Cut(field, "="); fmt.Sprint(o[name]) != want {
			t.Errorf("want %s in %.400v", field, fmt.Sprint(o))
		}
	}
}

func TestInputAsTyped(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	b.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::2/64"}})
	a.Configure(netlab.Port{Name: "eth0", Addrs: []string{"fe80::1/64"}})
	b.serve("listen 47174")
	for typed, remote := range map[string]string{
		"  192.0.2.2 : 47174  ":   "192.0.2.2:47174",
		"[2001:DB8::2]:47174":     "[2001:db8::2]:47174",
		"2001:db8::2:47174":       "[2001:db8::2]:47174",
		"[fe80::2%eth0]:47174":    "[fe80::2%eth0]:47174",
		"fe80::2%eth0:47174":      "[fe80::2%eth0]:47174",
		"[::ffff:c000:202]:47174": "192.0.2.2:47174",
	} {
		has(t, a.run("connect", typed).objects(exitOK)[0], "event=established remote="+remote)
	}
	has(t, b.run("connect localhost:47174").objects(exitOK)[0], "event=established port=lo")
	has(t, a.run("resolve", " [2001:db8::2] ").last(exitOK), "hardware_addr=02:00:00:00:00:02")
	has(t, a.run("connect 192.0.2.2:47174 --from 192.0.2.1:5000 --dev", " eth0 ").objects(exitOK)[0], "local=192.0.2.1:5000")
	a.run("connect 192.0.2.2:47174 --dev eth9").fails("invalid", "eth9")
	a.run("connect nowhere.invalid:47174").fails("no_host", "nowhere.invalid")
}

func TestConnectionFlagsReachTheWire(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("ab", 508)
	for name, c := range map[string]struct{ listen, connect, passive, active string }{
		"defaults":   {"", "", "mpa_revision=2 nop=write crc=true ird=128 ord=128", "markers_in=false markers_out=false mulpdu=1442"},
		"revision 1": {"--send-first", "--mpa-rev 1", "mpa_revision=1 nop=none", "mpa_revision=1"},
		"fallback":   {"--mpa-rev 1 --send-first", "", "mpa_revision=1", "fell_back=true"},
		"no nop":     {"--send-first", "--nop none", "mpa_revision=2 nop=none", "nop=none"},
		"nop list":   {"--nop SEND,read", "--nop write,send", "nop=send", "nop=send"},
		"no CRC":     {"--no-crc", "--no-crc", "crc=false", "crc=false"},
		"one CRC":    {"", "--no-crc", "crc=true", "crc=true"},
		"markers":    {"--markers", "", "markers_in=true markers_out=false", "markers_in=false markers_out=true"},
		"no Reads":   {"--ird 0 --ord 7", "", "ird=0 ord=7", "ord=0"},
		"long data":  {"--long-private-data --private-data-hex " + long, "--private-data-hex 0X0A", "private_data=0a", "private_data=" + long},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := twoHosts(t)
			l := b.serve("listen :7174 --count 1 --send first " + c.listen)
			active := a.run("connect 192.0.2.2:7174 --recv 1 " + c.connect).objects(exitOK)
			has(t, active[0], c.active)
			has(t, active[1], "event=message data="+hex.EncodeToString([]byte("first")))
			has(t, l.objects(exitOK)[2], c.passive)
		})
	}
}

func TestEchoOfLongAndEmptyMessages(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	b.serve("listen :7174 --echo")
	messages := []string{"", "a,b", strings.Repeat("x", 100_000), " spaces "}
	var args []string
	for _, msg := range messages {
		args = append(args, "--send", msg)
	}
	got := a.run("connect 192.0.2.2:7174 --recv 4", args...).objects(exitOK)
	for i, msg := range messages {
		has(t, got[1+i], "data="+hex.EncodeToString([]byte(msg)))
	}
}

// rawPeer connects from a as a scripted peer without a nop.
func rawPeer(t *testing.T, a *host) *scriptpeer.Peer {
	p := scriptpeer.New(a.Dial("192.0.2.2:7174"))
	_, err := p.Initiate(scriptpeer.Request(nil, nil))
	labtest.Check(t, err)
	return p
}

func TestListenCountsEveryEnd(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	l := b.serve("listen :7174 --count 3")

	labtest.Check(t, scriptpeer.New(a.Dial("192.0.2.2:7174")).SendRaw([]byte("GET / HTTP/1.0\r\n\r\n....")))
	l.Await("dropped:") // and not counted

	p := rawPeer(t, a)
	labtest.Check(t, p.Send(scriptpeer.Send(1, make([]byte, maxMessage)).Split(1400)...))
	l.Await(`"message"`)
	labtest.Check(t, p.Reset())
	l.Await(`"code":"reset"`)

	p = rawPeer(t, a)
	_ = p.Send(scriptpeer.Send(1, make([]byte, maxMessage+1)).Split(1400)...) // may be cut short
	_, err := p.RecvTerminate()
	labtest.Check(t, err)
	p.Conn.Close()
	l.Await(`"code":"terminated"`)

	a.run("connect 192.0.2.2:7174").objects(exitOK)
	has(t, l.last(exitOK), "event=disconnected error=<nil>")
}

func TestInterrupts(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	l := b.serve("listen :7174 --timeout 2s")
	waiting := a.start("connect 192.0.2.2:7174 --recv 1 --timeout 1m")
	waiting.Await("established")
	waiting.interrupt().fails("canceled", "message 1 of 1")

	waiting = a.start("connect 192.0.2.2:7174 --recv 1 --timeout 1m")
	waiting.Await("established")
	l.Await(`(?s)established.*established`)
	labtest.Check(t, l.Signal(syscall.SIGTERM))
	has(t, l.last(exitOK), "event=disconnected error=<nil>")
	waiting.fails("closed", "192.0.2.2:7174 disconnected")

	server, client := b.serve("rping -s"), a.start("rping -c -a 192.0.2.2 -v")
	client.Await(`"seq":3`)
	if sent, answered := client.interrupt().last(exitOK), server.last(exitOK); sent["pings"] != answered["pings"] {
		t.Errorf("the client's summary is %v and the server's %v", sent, answered)
	}

	b.serve("bench serve :7175")
	for _, kind := range []string{"lat --duration 1h", "bw --duration 1h", "connect --count 1000000000"} {
		before := packetsOut(a)
		j := a.start("bench " + kind + " 192.0.2.2:7175")
		labtest.Eventually(t, func() error { return atLeast(packetsOut(a)-before, 100) })
		if summary := j.interrupt().last(exitOK); summary["count"].(float64) < 1 {
			t.Errorf("bench %s: %v", kind, summary)
		}
	}
}

func packetsOut(h *host) uint64 { return h.Link("eth0").Attrs().Statistics.TxPackets }

func atLeast(got, want uint64) error {
	if got < want {
		return fmt.Errorf("%d is less than %d", got, want)
	}
	return nil
}

func TestBenchMovesWhatItReports(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	a.startDaemon()
	b.serve("bench serve :7175")
	traffic := func() uint64 { s := a.Link("eth0").Attrs().Statistics; return s.TxBytes + s.RxBytes }
	for _, kind := range []string{"lat", "bw"} {
		for _, op := range []string{"send", "write", "read"} {
			for _, size := range []string{"1", "3000 --busy-poll", "5M"} {
				before := traffic()
				r := a.run(fmt.Sprintf("bench %s 192.0.2.2:7175 --duration 50ms --op %s --size %s", kind, op, size)).last(exitOK)
				has(t, r, "bench="+kind+" op="+op)
				payload := uint64(r["count"].(float64) * r["size"].(float64))
				if moved := traffic() - before; payload == 0 || moved < payload {
					t.Errorf("%v: the link carried %d bytes", r, moved)
				}
			}
		}
	}
	has(t, a.run("bench connect 192.0.2.2:7175 --count 50 --parallel 8").last(exitOK), "count=50 failed=0")
}

func TestBenchFailures(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	server := b.serve("bench serve :7175 --max-memory 8M --ird 0")
	b.serve("listen :7174")
	a.run("bench lat 192.0.2.2:7174").fails("protocol", "not cmctl bench serve")
	a.run("bench connect 192.0.2.2:9 --count 1000000").fails("refused", "192.0.2.2:9")
	a.run("bench lat 192.0.2.2:7175 --op read").fails("invalid", "--ird above 0")
	server.Await(`"served"`)
	a.run("connect 192.0.2.2:7175").fails("rejected", hex.EncodeToString([]byte("not from cmctl bench")))

	// A run of 1M takes 5M, so there is room for one.
	const long = "bench lat 192.0.2.2:7175 --size 1M --duration 1h --timeout 2s"
	before := packetsOut(a)
	first := a.start(long)
	labtest.Eventually(t, func() error { return atLeast(packetsOut(a)-before, 100) })
	a.run(long).fails("rejected", hex.EncodeToString([]byte("other runs")))
	first.Kill()
	server.Await(`(?s)other runs.*"served"`)
	a.run("bench lat 192.0.2.2:7175 --size 1M --duration 1ms").objects(exitOK)

	before = packetsOut(a)
	stalled := a.start("bench bw 192.0.2.2:7175 --size 64 --duration 1h --timeout 1s")
	labtest.Eventually(t, func() error { return atLeast(packetsOut(a)-before, 100) })
	labtest.Check(t, server.Signal(syscall.SIGSTOP))
	stalled.fails("timeout", "silent")
}

// withEmptyRun hides the machine's /run, and so any daemon of its own.
func withEmptyRun(*syscall.SysProcAttr) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return unix.Mount("tmpfs", "/run", "tmpfs", 0, "")
}

func TestChoiceOfDaemon(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	socket, runtimeDir := a.startDaemon(), labtest.TempDir(t)
	a.global, a.opts = nil, []netlab.Option{withEmptyRun, netlab.Caps()}
	// Only a daemon has the answer in its cache the second time.
	usesDaemon := func(flags string) bool {
		a.run("resolve 192.0.2.2 " + flags).objects(exitOK)
		return a.run("resolve 192.0.2.2 " + flags).last(exitOK)["origin"] == "cache"
	}

	a.env = []string{"XDG_RUNTIME_DIR=" + runtimeDir}
	if usesDaemon("") {
		t.Error("there is no daemon at a default socket, yet one was used")
	}
	a.run("conns").fails("no_daemon", "warpcm.sock")
	a.run("ports --socket", socket+".absent").fails("no_daemon", ".absent")

	a.env = []string{"WARPCM_SOCKET=" + socket + ".absent"}
	a.run("ports").fails("no_daemon", ".absent")
	if !usesDaemon("--socket "+socket) || usesDaemon("--embedded") {
		t.Error("the flags do not override $WARPCM_SOCKET")
	}

	a.env = []string{"XDG_RUNTIME_DIR=" + runtimeDir}
	labtest.Check(t, os.Symlink(filepath.Dir(socket), filepath.Join(runtimeDir, "warpcm")))
	if !usesDaemon("") {
		t.Error("the daemon at the user's default socket was not used")
	}
	labtest.Check(t, os.Chmod(socket, 0))
	a.run("ports").fails("permission", "warpcm.sock")
}

func TestDemoLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*host){
		"finished": func(a *host) { a.run("demo").objects(exitOK) },
		"interrupted": func(a *host) {
			j := a.start("demo")
			j.Await("namespaces")
			j.interrupt()
		},
		"killed": func(a *host) {
			j := a.start("demo")
			j.Await("daemons")
			j.Kill()
		},
		"piped to head": func(a *host) {
			r, w, err := os.Pipe()
			labtest.Check(t, errors.Join(err, r.Close()))
			defer w.Close()
			cmd := a.command("demo")
			cmd.Stdout = w
			if p := a.Start(cmd); p.Exit() != exitFailed || p.Stderr() != "" {
				t.Errorf("with a closed pipe: exit status %d, stderr %q", p.Exit(), p.Stderr())
			}
		},
	} {
		a, _ := twoHosts(t)
		dir := labtest.TempDir(t)
		a.env = []string{"TMPDIR=" + dir}
		end(a)
		labtest.Eventually(t, func() error {
			if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
				return fmt.Errorf("%s: files are left: %v (%w)", name, left, err)
			}
			processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, p := range processes {
				if args, _ := os.ReadFile(p); strings.Contains(string(args), dir) {
					return fmt.Errorf("%s: a process is left: %q", name, args)
				}
			}
			return nil
		})
	}
}
