package stream_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
)

func TestServerSpeaksFirst(t *testing.T) {
	for _, p := range []cm.Params{{}, {Nop: cm.NopNone}, {MaxRevision: 1}} {
		r := newRig(t)
		a, b := r.pair(stream.Config{Params: p})
		r.write(b, []byte("220 ready"))
		r.ok(b.Close())
		r.readToEOF(a, []byte("220 ready"))
	}
}

func TestBindings(t *testing.T) {
	r := newRig(t)
	bind := func() *cm.Binding {
		b, err := r.m.Bind(r.ctx, "127.0.0.1:0", cm.BindConfig{})
		r.ok(err)
		return b
	}
	near, far := bind(), bind()
	inner, err := far.Listen(r.ctx, cm.ListenConfig{})
	r.ok(err)
	l, err := stream.NewListener(inner, stream.Config{})
	r.ok(err)
	defer l.Close()
	a, err := stream.Dial(r.ctx, near, l.Addr().String(), stream.Config{})
	r.ok(err)
	defer a.Close()
	b := r.accept(l)
	if local, remote := b.LocalAddr().(*net.TCPAddr), b.RemoteAddr().(*net.TCPAddr); local.AddrPort() != far.Addr() || remote.AddrPort() != near.Addr() {
		t.Errorf("the stream is from %v to %v, want from %v to %v", remote, local, near.Addr(), far.Addr())
	}
}

func TestBacklogAndClose(t *testing.T) {
	bothManagers(t, func(r *rig) {
		l := r.listen(stream.Config{Listen: cm.ListenConfig{Backlog: 1}})
		r.dial(l.Addr(), stream.Config{})
		brief, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		second := background(func() error {
			c, err := stream.Dial(r.ctx, r.m, l.Addr().String(), stream.Config{})
			if err == nil {
				defer c.Close()
				cancel()
				_, err = io.ReadAll(c)
			}
			return err
		})
		if <-brief.Done(); !errors.Is(brief.Err(), context.DeadlineExceeded) {
			r.Error("a second caller was accepted beyond the backlog")
		}
		r.accept(l)
		r.accept(l).Abort()
		r.fails(second(), cmerr.Reset, "")

		unaccepted := r.dial(l.Addr(), stream.Config{})
		r.write(unaccepted, noise(32<<10)) // which needs a grant, so the listener's set-up is over
		r.ok(l.Close())
		_, err := io.ReadAll(unaccepted)
		r.fails(err, cmerr.Reset, "")
		if _, err = l.Accept(); !errors.Is(err, net.ErrClosed) {
			r.Errorf("Accept after Close gave %v", err)
		}
		_, err = stream.Dial(r.ctx, r.m, l.Addr().String(), stream.Config{})
		r.fails(err, cmerr.Refused, "")
	})
}

func TestManagerCloseEndsAccept(t *testing.T) {
	r := newRig(t)
	l := r.listen(stream.Config{})
	accepting := background(func() error { _, err := l.Accept(); return err })
	r.ok(r.m.Close())
	r.fails(accepting(), cmerr.Closed, "")
}

func TestListenerOutlivesAnotherProtocol(t *testing.T) {
	r, failures := newRig(t), make(chan error, 1)
	l := r.listen(stream.Config{Listen: cm.ListenConfig{OnFailure: func(_ netip.AddrPort, err error) { failures <- err }}})
	if _, err := r.m.Dial(r.ctx, l.Addr().String(), cm.Params{}); !errors.Is(err, cmerr.Rejected) {
		t.Errorf("a caller with no private data got %v", err)
	}
	if err := <-failures; !errors.Is(err, cmerr.Protocol) {
		t.Errorf("OnFailure got %v", err)
	}
	r.dial(l.Addr(), stream.Config{})
	r.accept(l)
}
