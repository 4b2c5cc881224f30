package cm_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// A tunnel is the least that a net.Conn can be. It has no deadlines, no half-close
// and no IP addresses, and it reads a few bytes at a time.
type tunnel struct {
	net.Conn
	closed     context.Context
	noteClosed context.CancelFunc
}

func newTunnel(c net.Conn) tunnel {
	closed, noteClosed := context.WithCancel(context.Background())
	return tunnel{c, closed, noteClosed}
}

func (t tunnel) Read(b []byte) (int, error) {
	if len(b) < 4096 {
		b = b[:min(len(b), 7)]
	}
	return t.Conn.Read(b)
}

func (t tunnel) Close() error {
	defer t.noteClosed()
	return t.Conn.Close()
}

func (tunnel) LocalAddr() net.Addr              { return nil }
func (tunnel) RemoteAddr() net.Addr             { return &net.UnixAddr{Name: "far end"} }
func (tunnel) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (tunnel) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (tunnel) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// overTLS leaves the TLS handshake to the first read or write.
func (r *rig) overTLS(a, b net.Conn) (net.Conn, net.Conn) {
	public, key, err := ed25519.GenerateKey(nil)
	r.ok(err)
	template := &x509.Certificate{DNSNames: []string{"server"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	r.ok(err)
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))
	return tls.Client(a, &tls.Config{ServerName: "server", RootCAs: roots}),
		tls.Server(b, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}})
}

func (r *rig) multipathPair() (net.Conn, net.Conn) {
	var d net.Dialer
	d.SetMultipathTCP(true) // plain TCP where the kernel lacks it
	l := r.tcpListener()
	return r.script(d.Dial("tcp", l.Addr().String())).Conn, r.script(l.Accept()).Conn
}

// A carrier is a kind of net.Conn.
type carrier struct {
	name   string
	hasIP  bool // its addresses are IP's
	resets bool // it can tell an abort from a close
	pair   func(r *rig) (a, b net.Conn)
}

func eachCarrier(t *testing.T, f func(r *rig, c carrier)) {
	suite(t, func(r *rig) {
		for _, c := range []carrier{
			{"pipe", false, false, func(*rig) (a, b net.Conn) { return net.Pipe() }},
			{"tunnel", false, false, func(r *rig) (a, b net.Conn) { a, b = r.tcpPair(); return newTunnel(a), newTunnel(b) }},
			{"tls", true, true, func(r *rig) (a, b net.Conn) { return r.overTLS(r.tcpPair()) }},
			{"tls on a pipe", false, false, func(r *rig) (a, b net.Conn) { return r.overTLS(net.Pipe()) }},
			{"mptcp", true, false, (*rig).multipathPair},
		} {
			r.run(c.name, func(r *rig) { f(r, c) })
		}
	})
}

func (r *rig) initiate(ctx context.Context, c net.Conn, p cm.Params) pending {
	return background(func() (*cm.Conn, error) { return r.m.Initiate(ctx, c, p) })
}

func (r *rig) respond(c net.Conn) *cm.Request {
	r.Helper()
	req, err := r.m.Respond(r.ctx, c)
	r.ok(err)
	return req
}

func (r *rig) connectOver(c carrier, p cm.Params) (active, passive *cm.Conn) {
	r.Helper()
	a, b := c.pair(r)
	r.Cleanup(func() { active.Close(); passive.Close() })
	_ = a.SetDeadline(time.Now()) // must not outlive the conversion
	initiated := r.initiate(r.ctx, a, p)
	passive = r.conn(r.accept(r.ctx, r.respond(b), p))
	return r.conn(initiated), passive
}

func TestAnyConnCarriesDataAndClosesInOrder(t *testing.T) {
	long := bytes.Repeat([]byte("0123456789"), 30_000)
	eachCarrier(t, func(r *rig, c carrier) {
		for i, nop := range []cm.Nop{cm.NopWrite, cm.NopRead, cm.NopSend, cm.NopNone} {
			first, last := r.connectOver(c, cm.Params{Nop: nop, PrivateData: []byte("me")})
			if string(last.PrivateData()) != "me" || first.RemoteAddr().IsValid() != c.hasIP || first.RemoteAddr() != last.LocalAddr() {
				r.Errorf("%+v and %+v", first.Info(), last.Info())
			}
			r.talk(first, last)
			if i%2 == 1 {
				first, last = last, first
			}
			r.ok(first.Send(r.ctx, long))
			r.ok(first.Close())
			r.hear(last, string(long))
			if err := r.end(last); err != io.EOF { //nolint:errorlint // it must not be wrapped
				r.Errorf("with the nop %v, the peer saw %v", nop, err)
			}
			r.ok(last.Close())
		}
	})
}

func TestAnyConnClosesAtOnce(t *testing.T) {
	eachCarrier(t, func(r *rig, c carrier) {
		active, passive := r.connectOver(c, cm.Params{})
		r.ok(active.Close())
		r.ok(passive.Close())
		active, passive = r.connectOver(c, cm.Params{})
		r.ok(passive.Close())
		r.ok(active.Close())
	})
}

func TestAnyConnAborts(t *testing.T) {
	eachCarrier(t, func(r *rig, c carrier) {
		active, passive := r.connectOver(c, cm.Params{})
		r.talk(passive, active)
		active.QP().Abort(nil)
		if err := r.end(passive); c.resets {
			r.fails(err, cmerr.Reset, "", "")
		}
	})
}

func TestAnyConnIsRejected(t *testing.T) {
	eachCarrier(t, func(r *rig, c carrier) {
		a, b := c.pair(r)
		initiated := r.initiate(r.ctx, a, cm.Params{})
		leaving := openLocal(r)
		req, err := leaving.Respond(r.ctx, b)
		r.ok(err)
		r.ok(req.Reject([]byte("no")))
		r.ok(leaving.Close()) // which must not overtake the reject
		e := r.failure(errOf(initiated()), cmerr.Rejected, cmerr.PhaseHandshake, "")
		if string(e.Reject.PrivateData) != "no" || strings.HasPrefix(e.Message, "the peer") == c.hasIP {
			r.Errorf("%q, with %q", e, e.Reject.PrivateData)
		}
	})
}

// The peer here neither reads nor writes, so even the request cannot leave a pipe.
func TestAnyConnIsGivenUp(t *testing.T) {
	suite(t, func(r *rig) {
		var ours []tunnel
		stuck := func(secure bool) net.Conn {
			a, b := net.Pipe()
			ours = append(ours, newTunnel(a))
			if a = ours[len(ours)-1]; secure {
				a, _ = r.overTLS(a, b)
			}
			return a
		}
		var closing []func() (struct{}, error)
		for _, secure := range []bool{false, true} {
			r.fails(errOf(r.m.Initiate(r.within(20*time.Millisecond), stuck(secure), cm.Params{})), cmerr.Timeout, "", "")
			r.fails(errOf(r.m.Respond(r.within(20*time.Millisecond), stuck(secure))), cmerr.Timeout, "", "")
			r.fails(errOf(r.m.Initiate(r.ctx, stuck(secure), cm.Params{IRD: cm.MaxReads + 1})), cmerr.Invalid, "", "")
			ctx, cancel := context.WithCancel(r.ctx)
			initiated := r.initiate(ctx, stuck(secure), cm.Params{})
			cancel()
			r.fails(errOf(initiated()), cmerr.Canceled, "", "")
			c := stuck(secure)
			closing = append(closing, background(func() (struct{}, error) { return struct{}{}, errOf(r.m.Respond(r.ctx, c)) }))
		}
		r.ok(r.m.Close())
		for _, wait := range closing {
			r.fails(errOf(wait()), cmerr.Closed, "", "")
		}
		for i, c := range ours {
			select {
			case <-c.closed.Done():
			case <-r.ctx.Done():
				r.Fatalf("connection %d was left open", i)
			}
		}
	})
}

func TestAnyConnTellsItsOwnFailure(t *testing.T) {
	suite(t, func(r *rig) {
		a, b := r.tcpPair()
		_, secure := r.overTLS(a, b)
		initiated := r.initiate(r.ctx, tls.Client(a, &tls.Config{ServerName: "server", RootCAs: x509.NewCertPool()}), cm.Params{})
		r.fails(errOf(r.m.Respond(r.ctx, secure)), cmerr.Reset, cmerr.PhaseHandshake, "bad certificate")
		if _, ok := errors.AsType[*tls.CertificateVerificationError](errOf(initiated())); !ok {
			r.Errorf("got %v", errOf(initiated()))
		}
		r.fails(errOf(r.m.Respond(r.ctx, (*tls.Conn)(nil))), cmerr.Invalid, "", "nil")
	})
}

func TestDeadPeerBehindTLS(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		l := peer.Listen("192.0.2.2:7174")
		active, passive := r.connectOver(carrier{pair: func(r *rig) (a, b net.Conn) {
			return r.overTLS(self.Dial("192.0.2.2:7174"), r.script(l.Accept()).Conn)
		}}, cm.Params{DeadPeerTimeout: time.Second})
		r.talk(passive, active)
		peer.Nft(dropEverything)
		r.fails(r.end(active), cmerr.Timeout, "", "")
	})
}

// A wrapper hides CloseWrite. Input that met the closed socket would draw a reset,
// and destroy what that socket had yet to send.
func TestClosingAWrapperLosesNothing(t *testing.T) {
	r := newRig(t, openLocal)
	long := make([]byte, 2<<20)
	for range 10 {
		sender, receiver := r.connectOver(carrier{pair: func(r *rig) (a, b net.Conn) {
			a, b = r.tcpPair()
			return newTunnel(a), newTunnel(b)
		}}, cm.Params{})
		r.talk(receiver, sender)
		received := background(func() ([]byte, error) { return receiver.RecvMessage(r.ctx) })
		chatter := background(func() (_ int, err error) {
			for err == nil {
				err = receiver.Write(r.ctx, nil, transport.Remote{})
			}
			return 0, err
		})
		r.ok(sender.Send(r.ctx, long))
		r.ok(sender.Close())
		if got, err := received(); len(got) != len(long) {
			r.Fatalf("Close succeeded, but the peer has %d bytes and %v", len(got), err)
		}
		_, _ = chatter()
	}
}
