package cm_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/internal/tcpinfo"
	"github.com/warpcm/warpcm/transport"
)

// These tests play a Linux responder, which does not survive a stream that ends
// between its reply and its first sign of being established.

// glance is how long a test watches for something that must not happen.
const glance = 30 * time.Millisecond

// acceptTime is how long a new TCP connection must last if the peer is silent.
const acceptTime = time.Second

var acceptWithNop = scriptpeer.Reply(peerToPeer(cm.NopWrite), nil)

// awaitProbe reads the nop and any nudges, up to the zero-length Read that asks
// for a sign of life. It returns the answer to that.
func awaitProbe(peer *scriptpeer.Peer) (scriptpeer.Segment, error) {
	for first := true; ; first = false {
		s, err := peer.Recv()
		if err != nil {
			return s, fmt.Errorf("the stream ended before the responder was established: %w", err)
		}
		if read, err := s.ReadRequest(); err == nil && read.Size == 0 && !first {
			return read.Response(nil), nil
		}
		if s.Opcode != scriptpeer.OpWrite || len(s.Payload) > 0 {
			return s, fmt.Errorf("got %v, want a nop or a probe", s)
		}
	}
}

// skipNudges reads zero-length Writes for at most d each, and returns the error
// that ends them.
func (r *rig) skipNudges(peer *scriptpeer.Peer, d time.Duration) error {
	r.Helper()
	defer func(d time.Duration) { peer.Timeout = d }(peer.Timeout)
	for peer.Timeout = d; ; {
		s, err := peer.Recv()
		if err != nil {
			return err
		}
		if s.Opcode != scriptpeer.OpWrite || len(s.Payload) > 0 {
			r.Fatalf("got %v, want a nudge", s)
		}
	}
}

// held checks that the stream stays open until the peer answers, and is then
// reset. meanwhile runs before the answer.
func (r *rig) held(peer *scriptpeer.Peer, meanwhile func()) {
	r.Helper()
	answer, err := awaitProbe(peer)
	r.ok(err)
	if err := r.skipNudges(peer, glance); !errors.Is(err, os.ErrDeadlineExceeded) {
		r.Fatalf("the stream ended before the answer: %v", err)
	}
	meanwhile()
	r.ok(peer.Send(answer))
	if err := r.skipNudges(peer, labtest.Patience); !errors.Is(err, syscall.ECONNRESET) {
		r.Fatalf("got %v, want a reset", err)
	}
}

// heldThrough also checks that closing waits for the hold.
func (r *rig) heldThrough(peer *scriptpeer.Peer, closing func() error) {
	r.Helper()
	closed := make(chan error, 1)
	go func() { closed <- closing() }()
	r.held(peer, func() {
		if len(closed) > 0 {
			r.Fatal("the close returned while a socket was held")
		}
	})
	r.ok(<-closed)
}

func TestSetUpGivenUpBeforeTheReply(t *testing.T) {
	suite(t, func(r *rig) {
		r.run("a cancelled Dial", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			peer, dialed := r.scriptedServer(ctx, cm.Params{})
			r.frame(peer)
			cancel()
			r.canceled(errOf(dialed()))
			r.ok(peer.ExpectSilence(glance))
			r.ok(peer.SendFrame(acceptWithNop))
			r.held(peer, func() {})
		})
		r.run("a Dial that timed out", func(r *rig) {
			peer, dialed := r.scriptedServer(r.within(500*time.Millisecond), cm.Params{})
			r.frame(peer)
			r.fails(errOf(dialed()), cmerr.Timeout, "", "")
			r.ok(peer.SendFrame(acceptWithNop))
			r.held(peer, func() {})
		})
		r.run("a cancelled Initiate", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			a, b := r.tcpPair()
			peer, initiated := scriptpeer.New(b), background(func() (*cm.Conn, error) { return r.m.Initiate(ctx, a, cm.Params{}) })
			r.frame(peer)
			cancel()
			r.canceled(errOf(initiated()))
			r.ok(peer.SendFrame(acceptWithNop))
			r.held(peer, func() {})
		})
		r.run("without a nop", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			began := time.Now()
			peer, dialed := r.scriptedServer(ctx, cm.Params{Nop: cm.NopNone})
			r.frame(peer)
			cancel()
			r.canceled(errOf(dialed()))
			if r.dropped(peer); time.Since(began) < acceptTime {
				r.Errorf("the stream ended after %v", time.Since(began))
			}
		})
		r.run("a late reject", func(r *rig) {
			ctx, cancel := context.WithCancel(r.ctx)
			peer, dialed := r.scriptedServer(ctx, cm.Params{})
			r.frame(peer)
			cancel()
			r.canceled(errOf(dialed()))
			reject := acceptWithNop
			reject.Flags |= scriptpeer.FlagReject
			r.ok(peer.SendFrame(reject))
			r.ok(peer.ExpectClose())
		})
	})
}

func TestCloseWaitsForAWithdrawnRequest(t *testing.T) {
	withdraw := func(r *rig, closing func() error) {
		peer, dialed := r.scriptedServer(r.ctx, cm.Params{})
		r.frame(peer)
		r.heldThrough(peer, func() error {
			replied := background(func() (any, error) {
				if errOf(dialed()) == nil {
					return nil, errors.New("the dial outlived the close")
				}
				return nil, peer.SendFrame(acceptWithNop)
			})
			return errors.Join(closing(), errOf(replied()))
		})
	}
	t.Run("manager", func(t *testing.T) {
		r := newRig(t, openLocal)
		withdraw(r, r.m.Close)
	})
	t.Run("daemon", func(t *testing.T) {
		var s *server.Server
		r := newRig(t, func(t testing.TB) *cm.Manager {
			var err error
			s, err = server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")})
			labtest.Check(t, err)
			t.Cleanup(func() { s.Close() })
			return openClient(t, s.Socket())
		})
		withdraw(r, s.Close)
	})
}

func TestCloseWaitsForAnAbortedConnection(t *testing.T) {
	suite(t, func(r *rig) {
		peer, dialed := r.scriptedServer(r.ctx, cm.Params{})
		r.ok(errOf(peer.Respond(acceptWithNop)))
		r.conn(dialed).QP().Abort(nil)
		r.heldThrough(peer, r.m.Close)
	})
}

func TestLinkWithoutAnEngineIsHeld(t *testing.T) {
	suite(t, func(r *rig) {
		lose := func(r *rig, code cmerr.Code, meanwhile func(*transport.QP)) *scriptpeer.Peer {
			qp := r.newQP(transport.QPConfig{})
			peer, dialed := r.scriptedServer(r.ctx, cm.Params{QP: qp})
			r.frame(peer)
			meanwhile(qp)
			r.ok(peer.SendFrame(acceptWithNop))
			r.fails(errOf(dialed()), code, cmerr.PhaseHandshake, "queue pair")
			return peer
		}
		r.held(lose(r, cmerr.InUse, func(qp *transport.QP) {
			r.talk(r.connect(r.listen(cm.ListenConfig{}), cm.Params{}, cm.Params{QP: qp}))
		}), func() {})
		r.heldThrough(lose(r, cmerr.Closed, func(qp *transport.QP) { qp.Abort(nil) }), r.m.Close)
	})
}

func TestManagerClosedAfterTheHandshake(t *testing.T) {
	suite(t, func(r *rig) {
		traced, resume := make(chan struct{}), make(chan struct{})
		peer, dialed := r.scriptedServer(r.ctx, cm.Params{Trace: func(cm.Info, error) { close(traced); <-resume }})
		r.ok(errOf(peer.Respond(acceptWithNop)))
		<-traced
		r.heldThrough(peer, r.m.Close)
		close(resume)
		r.fails(errOf(dialed()), cmerr.Closed, "", "manager")
	})
}

// The stream may outlive its port, if another route leads to the peer.
func TestPortRemovedBeforeTheReply(t *testing.T) {
	networkSuite(t, func(r *rig, self, far *labtest.Host) {
		labtest.Veth(self, netlab.Port{Name: "eth1"}, far, netlab.Port{Name: "eth1"})
		self.IP("addr add 198.51.100.1/32 dev eth0")
		far.IP("addr add 198.51.100.2/32 dev lo")
		self.IP("route add 198.51.100.2 dev eth0 metric 1")
		self.IP("route add 198.51.100.2 dev eth1 metric 2")
		far.IP("route add 198.51.100.1 dev eth1")
		l := far.Listen("198.51.100.2:7174")
		dialed := r.dial(r.ctx, l.Addr(), cm.Params{LocalAddr: "198.51.100.1"})
		peer := r.script(l.Accept())
		r.frame(peer)
		self.IP("link del eth0")
		r.fails(errOf(dialed()), cmerr.PortRemoved, "", "eth0")
		self.IP("addr add 198.51.100.1/32 dev lo") // the address returns, and the peer hears us again
		r.ok(peer.SendFrame(acceptWithNop))
		r.held(peer, func() {})
	})
}

func TestTerminateLeavesTheResponderToClose(t *testing.T) {
	suite(t, func(r *rig) {
		peer, dialed := r.scriptedServer(r.ctx, cm.Params{IRD: cm.NoReads})
		r.ok(errOf(peer.Respond(acceptWithNop)))
		r.fails(errOf(dialed()), cmerr.Terminated, "", "allows none")
		r.ok(errOf(r.segment(peer).Terminate()))
		r.ok(peer.ExpectSilence(glance))
		r.ok(peer.ExpectClose()) // the bound
	})
}

// siw answers an offer of the Send nop alone with the Write nop.
func TestLinuxGetsItsNopInPlaceOfATerminate(t *testing.T) {
	suite(t, func(r *rig) {
		peer, dialed := r.scriptedServer(r.ctx, cm.Params{Nop: cm.NopSend})
		r.ok(errOf(peer.Respond(acceptWithNop)))
		r.fails(errOf(dialed()), cmerr.Terminated, cmerr.PhaseNop, "no nop in common")
		r.held(peer, func() {})
	})
}

func TestHoldsAreBounded(t *testing.T) {
	suite(t, func(r *rig) {
		const attempts = 4 // on a slow machine, holds can run out before the bound is reached
		for range attempts {
			if r.overfillHolds() {
				return
			}
		}
		r.Errorf("in %d attempts, no request beyond the bound was closed at once while others were held", attempts)
	})
}

// overfillHolds gives up one request more than can be held. It reports whether one was
// closed before any hold could have run out, and another still got its nop after that.
func (r *rig) overfillHolds() bool {
	const bound, holdTime = 1024, 2 * time.Second
	l := r.tcpListener()
	ctx, cancel := context.WithCancel(r.ctx)
	var (
		peers  []*scriptpeer.Peer
		dials  []pending
		gotNop = make(chan bool, bound+1)
	)
	for range bound + 1 {
		dials = append(dials, r.dial(ctx, l.Addr(), cm.Params{}))
		peer := r.script(l.Accept())
		defer peer.Conn.Close()
		r.frame(peer)
		peers = append(peers, peer)
		r.ok(peer.Conn.SetDeadline(time.Now().Add(time.Minute)))
		go func() { gotNop <- errOf(peer.Conn.Read(make([]byte, 1))) == nil }()
	}
	began := time.Now()
	cancel()
	// A daemon learns of a cancellation after the call has returned, so only the close shows that it has.
	if <-gotNop {
		r.Fatal("a nop came before the reply")
	}
	closedAtOnce := time.Since(began) < holdTime
	for _, dialed := range dials {
		r.canceled(errOf(dialed()))
	}
	for _, peer := range peers {
		_ = peer.SendFrame(acceptWithNop) // it may be closed
	}
	nops := 0
	for range bound {
		if <-gotNop {
			nops++
		}
	}
	return closedAtOnce && nops > 0
}

// age returns how long a connection that has sent nothing has existed, counting its
// time in the listener's queue.
func age(t testing.TB, c net.Conn) time.Duration {
	var info tcpinfo.Info
	raw, err := c.(*net.TCPConn).SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { info, _ = tcpinfo.Of(int(fd)) })
	}
	if err != nil {
		t.Error(err)
	}
	return info.SinceSent
}

// fragileResponder serves connections until stop is called, and fails the test
// for each that ends too early.
func (r *rig) fragileResponder() (addr net.Addr, stop func()) {
	l := r.tcpListener()
	var serving sync.WaitGroup
	serve := func(c net.Conn) {
		defer c.Close()
		peer := scriptpeer.New(c)
		if errOf(peer.Respond(acceptWithNop)) != nil {
			if lasted := age(r, c); lasted < acceptTime/2 {
				r.Errorf("a connection without a request ended after %v", lasted)
			}
			return
		}
		answer, err := awaitProbe(peer)
		if err == nil {
			err = peer.Send(answer)
		}
		if err != nil {
			r.Error(err)
		}
	}
	serving.Go(func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			serving.Go(func() { serve(c) })
		}
	})
	return l.Addr(), func() { l.Close(); serving.Wait() }
}

func TestNoMomentEndsTheStreamTooEarly(t *testing.T) {
	t.Run("cancel", func(t *testing.T) {
		suite(t, func(r *rig) {
			addr, stop := r.fragileResponder()
			defer stop()
			for i := range 400 {
				ctx, cancel := context.WithCancel(r.ctx)
				time.AfterFunc(time.Duration(i)*2*time.Microsecond, cancel)
				if c, err := r.m.Dial(ctx, addr.String(), cm.Params{}); err == nil {
					c.QP().Abort(nil)
				} else {
					r.canceled(err)
				}
			}
			r.ok(r.m.Close())
		})
	})
	for _, b := range backends {
		t.Run("close/"+b.name, func(t *testing.T) {
			r := newRig(t, openLocal)
			addr, stop := r.fragileResponder()
			defer stop()
			for i := range 40 {
				m := b.open(t)
				dialed := background(func() (*cm.Conn, error) {
					for {
						if _, err := m.Dial(r.ctx, addr.String(), cm.Params{}); err != nil {
							return nil, err
						}
					}
				})
				time.Sleep(time.Duration(i) * 50 * time.Microsecond)
				r.ok(m.Close())
				r.fails(errOf(dialed()), cmerr.Closed, "", "")
			}
		})
	}
}

// A daemon that is frozen cannot hear that the call has been given up. When it
// goes on, the reply is there too, and it may hand off a connection to nobody.
func TestLateHandOffIsHeld(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		socket := filepath.Join(labtest.TempDir(t), "d.sock")
		daemon := self.Start(labtest.RoleCommand("daemon", socket))
		daemon.Await("serving")
		r := newRig(t, func(t testing.TB) *cm.Manager { return openClient(t, socket) })
		for range 5 {
			ctx, cancel := context.WithCancel(r.ctx)
			peer, dialed := r.scriptedServer(ctx, cm.Params{})
			r.frame(peer)
			r.ok(daemon.Signal(syscall.SIGSTOP))
			r.ok(peer.SendFrame(acceptWithNop))
			cancel()
			if c, err := dialed(); err == nil { // the signal was slow
				c.QP().Abort(nil)
			}
			r.ok(daemon.Signal(syscall.SIGCONT))
			r.held(peer, func() {})
		}
	})
}
