package main

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

// scriptedResponder takes a connection from l, and reads its request.
func scriptedResponder(t *testing.T, l net.Listener) *scriptpeer.Peer {
	conn, err := l.Accept()
	labtest.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	p := scriptpeer.New(conn)
	_, err = p.RecvFrame()
	labtest.Check(t, err)
	return p
}

var replyWithNop = scriptpeer.Reply(&scriptpeer.Enhanced{PeerToPeer: true, WriteNop: true, IRD: 1, ORD: 1}, nil)

// signalUntilExit sends sig again and again, so that one is a second signal.
func signalUntilExit(p *labtest.Process, sig os.Signal) {
	for p.Signal(sig) == nil {
		select {
		case <-p.Done():
			return
		case <-time.After(sameSignal / 2):
		}
	}
}

// wantHold checks that the stream lasts as long as the close hold, which a busy
// machine can only lengthen. The peer sends nothing.
func wantHold(t *testing.T, peer *scriptpeer.Peer, start time.Time) {
	t.Helper()
	labtest.Check(t, peer.Conn.SetReadDeadline(start.Add(labtest.Patience)))
	_, err := io.Copy(io.Discard, peer.Conn)
	if held := time.Since(start); held < 2*time.Second || held >= labtest.Patience {
		t.Errorf("the stream ended after %v: %v", held, err)
	}
	peer.Conn.Close()
}

func TestEveryExitHoldsTheStreamForASilentResponder(t *testing.T) {
	t.Parallel()
	const waiting, killed = "connect 192.0.2.2:7174 --recv 1", -1
	once := func(sig os.Signal) func(*labtest.Process) { return func(p *labtest.Process) { _ = p.Signal(sig) } }
	again := func(p *labtest.Process) { go signalUntilExit(p, syscall.SIGTERM) }
	var running sync.WaitGroup // they only wait, so more may run than there are cores
	defer running.Wait()
	for name, tt := range map[string]struct {
		line        string
		end         func(*labtest.Process)
		beforeReply bool
		daemon      bool
		status      int
	}{
		"doctor":                 {line: "doctor 192.0.2.2:7174"},
		"connect":                {line: "connect 192.0.2.2:7174"},
		"through a daemon":       {line: "connect 192.0.2.2:7174", daemon: true},
		"rping":                  {line: "rping -c -a 192.0.2.2", end: once(os.Interrupt)},
		"bench lat":              {line: "bench lat 192.0.2.2:7174", status: exitFailed},
		"bench connect":          {line: "bench connect 192.0.2.2:7174", status: exitFailed},
		"SIGHUP":                 {line: waiting, end: once(syscall.SIGHUP), status: exitFailed},
		"a second signal":        {line: waiting, end: again, status: killed},
		"doctor's second signal": {line: "doctor 192.0.2.2:7174", end: again, status: killed},
		"signals in the set-up":  {line: waiting, end: again, beforeReply: true, status: killed},
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				a, b := twoHosts(t)
				if tt.daemon {
					a.startDaemon()
				}
				l := b.Listen("192.0.2.2:7174")
				j := a.start(tt.line)
				peer := scriptedResponder(t, l)
				start := time.Now()
				if tt.beforeReply {
					tt.end(j.Process)
					_ = peer.SendFrame(replyWithNop) // if the stream has ended, wantHold says so
				} else {
					labtest.Check(t, peer.SendFrame(replyWithNop))
					_, err := peer.Recv()
					if labtest.Check(t, err); tt.end != nil {
						if !strings.HasPrefix(tt.line, "doctor") { // which reports only after its close
							j.Await("established")
						}
						tt.end(j.Process)
					}
				}
				wantHold(t, peer, start)
				if got := j.Exit(); got != tt.status {
					t.Errorf("exit status %d, want %d\n%s", got, tt.status, j.Stdout())
				}
			})
		})
	}
}

func TestAnExitWithBlockedOutputEndsItsConnectionFirst(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	r, w, err := os.Pipe()
	labtest.Check(t, err)
	defer r.Close()
	defer w.Close()
	labtest.Check(t, w.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	for err == nil {
		_, err = w.Write(make([]byte, 4096))
	}
	l := b.Listen("192.0.2.2:7174")
	cmd := a.command("connect", "192.0.2.2:7174")
	cmd.Stdout = w
	p := a.Start(cmd)
	peer := scriptedResponder(t, l)
	labtest.Check(t, peer.SendFrame(replyWithNop))
	_, err = peer.Recv()
	labtest.Check(t, errors.Join(err, p.Signal(syscall.SIGTERM)))

	// The kernel, left to itself, would close in order.
	if _, err := io.Copy(io.Discard, peer.Conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the stream ended with %v", err)
	}
	if status := p.Exit(); status != exitFailed {
		t.Errorf("exit status %d", status)
	}
}

func TestALossIsNoOrderlyDisconnect(t *testing.T) {
	t.Parallel()
	// The kernels take these between them, but the peer's alone does not.
	sends := strings.Fields(strings.Repeat("--send "+strings.Repeat("x", 100_000)+" ", 4))
	for name, end := range map[string]func(*job, *scriptpeer.Peer) error{
		"the peer closes": func(_ *job, p *scriptpeer.Peer) error { return p.Conn.(*net.TCPConn).CloseWrite() },
		"an interrupt":    func(j *job, _ *scriptpeer.Peer) error { return j.Signal(os.Interrupt) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := twoHosts(t)
			a.Sysctl("net.ipv4.tcp_wmem", "4096 2097152 4194304")
			l := b.Listen("192.0.2.2:7174")
			j := a.start("connect 192.0.2.2:7174 --timeout 3s", sends...)
			peer := scriptedResponder(t, l)
			labtest.Check(t, peer.SendFrame(scriptpeer.Reply(nil, nil)))
			labtest.Eventually(t, func() error { // until cmctl is closing
				if out := a.Run("ss", "-Htn", "state", "fin-wait-1"); out == "" {
					return errors.New("no FIN is queued")
				}
				return nil
			})
			labtest.Check(t, end(j, peer))
			if o := j.objects(exitFailed)[1]; o["event"] != "disconnected" || o["error"] == nil {
				t.Errorf("got %v, want a disconnect with an error", o)
			}
		})
	}
}

func TestAPeerThatHasEverythingAndNeverClosesIsNoFailure(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	l := b.serve("listen :7174 --send hello")
	peer := rawPeer(t, a)
	labtest.Check(t, peer.Send(scriptpeer.Send(1, nil)))
	_, err := peer.Recv()
	labtest.Check(t, err)
	has(t, l.interrupt().last(exitOK), "event=disconnected error=<nil>")
}
