//go:build !portable

package local

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/resolver"
)

var writeWord = &scriptpeer.Enhanced{PeerToPeer: true, WriteNop: true, IRD: 1, ORD: 1}

func openBackend(t *testing.T) *Backend {
	b, err := Open(resolver.Config{})
	labtest.Check(t, err)
	t.Cleanup(func() { b.Close() })
	return b
}

// scripted returns a handshake whose socket leads to a scripted peer.
func scripted(t *testing.T) (*handshake, *scriptpeer.Peer) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	labtest.Check(t, err)
	far := descriptor{fd: fds[1]}.file()
	defer far.Close()
	conn, err := net.FileConn(far)
	labtest.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	h := new(handshake)
	h.socket = descriptor{fd: fds[0], private: true}.conn()
	return h, scriptpeer.New(conn)
}

// cancelNow drives h as if its context had ended just before the next read or write.
func cancelNow(t *testing.T, h *handshake) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	h.drive(ctx)
	if _, err := openBackend(t).finish(h); !errors.Is(err, cmerr.Canceled) {
		t.Fatalf("got %v, want a cancellation", err)
	}
}

func TestCancelBeforeTheReplyRejects(t *testing.T) {
	for _, word := range []*scriptpeer.Enhanced{writeWord, nil} {
		h, peer := scripted(t)
		labtest.Check(t, peer.SendFrame(scriptpeer.Request(word, nil)))
		h.Respond(netip.AddrPort{}, 0)
		h.drive(t.Context())
		h.Accept(&backend.Offer{})
		cancelNow(t, h)
		if f, err := peer.RecvFrame(); err != nil || !f.Has(scriptpeer.FlagReject) {
			t.Errorf("the peer got %+v, %v; want a reject", f, err)
		}
	}
}

func TestCancelAfterTheReplySendsTheNop(t *testing.T) {
	h, peer := scripted(t)
	h.Initiate(netip.AddrPort{}, &backend.Offer{})
	h.flush()
	request, err := peer.RecvFrame()
	labtest.Check(t, err)
	reply := scriptpeer.Reply(writeWord, nil)
	labtest.Check(t, peer.SendFrame(reply))
	peer.Agree(reply, request)
	cancelNow(t, h)
	if s, err := peer.Recv(); err != nil || len(s.Payload) != 0 {
		t.Fatalf("the peer got %+v, %v; want the nop", s, err)
	}
	if s, err := peer.Recv(); err != nil || s.Opcode != scriptpeer.OpReadRequest {
		t.Fatalf("the peer got %+v, %v; want a probe", s, err)
	}
	peer.Conn.Close()
}

// A socket that a client has passed must stay out of the shared poller.
func TestOnlyAPassedSocketIsIsolated(t *testing.T) {
	for _, private := range []bool{true, false} {
		h, _ := scripted(t)
		h.socket.(*tcpConn).private = private
		link := h.link()
		if (link.Isolate == nil) != private {
			t.Errorf("private is %v, and Isolate is %p", private, link.Isolate)
		}
		link.Close()
	}
}

// A handshake that could not be waited for is not begun.
func TestNoDescriptorToWaitWith(t *testing.T) {
	labtest.Run(t, func(t *testing.T, _ *labtest.Host) {
		b := openBackend(t)
		active, responder := scripted(t)
		active.Initiate(netip.AddrPort{}, &backend.Offer{})
		passive, initiator := scripted(t)
		labtest.Check(t, initiator.SendFrame(scriptpeer.Request(writeWord, nil)))
		passive.Respond(netip.AddrPort{}, 0)
		passive.Step()
		passive.Accept(&backend.Offer{})

		var limit unix.Rlimit
		labtest.Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		labtest.Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
		active.drive(t.Context())
		passive.drive(t.Context())
		labtest.Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		for _, h := range []*handshake{active, passive} {
			if _, err := b.finish(h); !errors.Is(err, cmerr.Limit) || !errors.Is(err, unix.EMFILE) {
				t.Errorf("got %v, want too many open files", err)
			}
		}
		labtest.Check(t, responder.ExpectClose())
		if f, err := initiator.RecvFrame(); err != nil || !f.Has(scriptpeer.FlagReject) {
			t.Errorf("the peer got %+v, %v; want a reject", f, err)
		}
	})
}

func TestABoundSocketKeepsItsDevice(t *testing.T) {
	b := openBackend(t)
	d, err := b.newDescriptor(true)
	labtest.Check(t, err)
	labtest.Check(t, unix.BindToDevice(d.fd, "lo"))
	_, err = b.adoptBound(d.file(), resolver.Query{Device: "other0"})
	if want := `the socket is bound to port "lo", so it cannot use "other0"`; !errors.Is(err, cmerr.Invalid) || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
