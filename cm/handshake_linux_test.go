package cm_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

func TestZeroParams(t *testing.T) {
	suite(t, func(r *rig) {
		for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
			l := r.listenOn(address, cm.ListenConfig{})
			client, server := r.connect(l, cm.Params{}, cm.Params{})
			r.talk(server, client)
			r.talk(client, server)
			for _, c := range []*cm.Conn{client, server} {
				in := c.Info()
				if in.Revision != 2 || in.Nop != cm.NopWrite || !in.CRC || in.MarkersIn || in.MarkersOut || in.FellBack ||
					in.IRD != 128 || in.ORD != 128 || in.Passive != (c == server) || in.Path.Port != "lo" || in.Steps.Handshake <= 0 || in.Steps.Nop <= 0 {
					r.Errorf("%+v", in)
				}
			}
			if client.RemoteAddr() != l.Addr() || server.LocalAddr() != l.Addr() || client.LocalAddr() != server.RemoteAddr() || client.Info().Steps.TCP <= 0 {
				r.Errorf("client %+v\nserver %+v", client.Info(), server.Info())
			}
		}
	})
}

func TestPrivateData(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		for _, c := range []struct {
			revision, most int
			long           bool
		}{{2, 252, false}, {2, 508, true}, {1, 256, false}, {1, 512, true}} {
			with := func(n int, fill byte) cm.Params {
				return cm.Params{MaxRevision: c.revision, LongPrivateData: c.long, PrivateData: bytes.Repeat([]byte{fill}, n)}
			}
			tooLong := func(err error) { r.fails(err, cmerr.Invalid, "", fmt.Sprint(c.most+1, " bytes of private data")) }
			tooLong(errOf(r.dial(r.ctx, l.Addr(), with(c.most+1, 0))()))

			for _, n := range []int{0, 1, 3, c.most} {
				request, reply := with(n, 0), with(n, 1)
				client, server := r.connect(l, request, reply)
				if !bytes.Equal(server.PrivateData(), request.PrivateData) || !bytes.Equal(client.PrivateData(), reply.PrivateData) {
					r.Errorf("%+v, %d bytes: got %x and %x", c, n, server.PrivateData(), client.PrivateData())
				}

				// An answer that cannot be sent leaves the request open.
				dialed := r.dial(r.ctx, l.Addr(), request)
				req := r.next(l)
				tooLong(errOf(req.Accept(r.ctx, with(c.most+1, 0))))
				tooLong(req.RejectWith(with(c.most+1, 0)))
				r.ok(req.RejectWith(reply))
				e := r.failure(errOf(dialed()), cmerr.Rejected, cmerr.PhaseHandshake, l.Addr().String()+" rejected the connection")
				if !bytes.Equal(req.PrivateData(), request.PrivateData) || !bytes.Equal(e.Reject.PrivateData, reply.PrivateData) {
					r.Errorf("%+v, %d bytes: got %x and %x", c, n, req.PrivateData(), e.Reject.PrivateData)
				}
				r.fails(req.Reject(nil), cmerr.Invalid, "", "already been answered")
				r.fails(errOf(req.Accept(r.ctx, cm.Params{})), cmerr.Invalid, "", "already been answered")
			}
		}
	})
}

func TestCRCAndMarkers(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		long := string(bytes.Repeat([]byte("0123456789"), 300))
		for bits := range 16 * 4 {
			active := cm.Params{NoCRC: bits&1 != 0, Markers: bits&2 != 0, Nop: cm.NopWrite << (bits / 16)}
			passive := cm.Params{NoCRC: bits&4 != 0, Markers: bits&8 != 0}
			client, server := r.connect(l, active, passive)
			c, s, crc := client.Info(), server.Info(), !active.NoCRC || !passive.NoCRC
			if c.CRC != crc || s.CRC != crc || c.MarkersIn != active.Markers || s.MarkersOut != active.Markers ||
				c.MarkersOut != passive.Markers || s.MarkersIn != passive.Markers || c.Nop != active.Nop || s.Nop != active.Nop || c.Peer.CRC != crc {
				r.Errorf("case %d: client %+v\nserver %+v", bits, c, s)
			}
			r.ok(client.Send(r.ctx, []byte(long)))
			r.hear(server, long)
			r.ok(server.Send(r.ctx, []byte(long)))
			r.hear(client, long)
		}
	})
}

func TestLargeSegmentsNeedBothSides(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		long := string(bytes.Repeat([]byte("0123456789"), 30_000))
		for bits := range 8 {
			active, passive := cm.Params{LargeSegments: bits&1 != 0, MaxRevision: 1 + bits/4}, cm.Params{LargeSegments: bits&2 != 0}
			client, server := r.connect(l, active, passive)
			if c, s, want := client.Info().LargeSegments, server.Info().LargeSegments, bits&3 == 3; c != want || s != want {
				r.Errorf("case %d: the client has %v and the server %v", bits, c, s)
			}
			r.ok(client.Send(r.ctx, []byte(long)))
			r.hear(server, long)
			r.ok(server.Send(r.ctx, []byte(long)))
			r.hear(client, long)
		}
	})
}

type depths struct{ IRD, ORD int }

func (d depths) word() *scriptpeer.Enhanced {
	return &scriptpeer.Enhanced{IRD: uint16(d.IRD), ORD: uint16(d.ORD)}
}

const manual = 0x3FFF

func TestDepthsAsResponder(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		for _, c := range []struct{ request, params, reply, local depths }{
			{depths{3, 7}, depths{}, depths{128, 3}, depths{128, 3}},
			{depths{300, 2}, depths{5, 6}, depths{5, 6}, depths{5, 6}},
			{depths{0, 0}, depths{}, depths{128, 0}, depths{128, 0}},
			{depths{3, 7}, depths{cm.NoReads, cm.NoReads}, depths{0, 0}, depths{0, 0}},
			{depths{3, manual}, depths{5, 6}, depths{manual, 3}, depths{5, 3}},
			{depths{manual, 3}, depths{5, cm.MaxReads}, depths{5, manual}, depths{5, cm.MaxReads}},
		} {
			peer, req := r.request(l, scriptpeer.Request(c.request.word(), nil))
			in := r.conn(r.accept(r.ctx, req, cm.Params{IRD: c.params.IRD, ORD: c.params.ORD})).Info()
			if e := r.frame(peer).Enhanced; *e != *c.reply.word() || c.local != (depths{in.IRD, in.ORD}) || c.request != (depths{req.Peer().IRD, req.Peer().ORD}) {
				r.Errorf("%+v: replied %+v, and has %+v", c, e, in)
			}
		}

		// IRD rises to 1 to admit a Read nop.
		client, server := r.connect(l, cm.Params{Nop: cm.NopRead, ORD: cm.NoReads}, cm.Params{IRD: cm.NoReads})
		if c, s := client.Info(), server.Info(); s.IRD != 1 || s.Peer.ORD != 1 || c.ORD != 0 {
			r.Errorf("client %+v\nserver %+v", c, s)
		}
		r.talk(server, client)
		r.talk(client, server)

		// A refusal states the ORD that is needed.
		dialed := r.dial(r.ctx, l.Addr(), cm.Params{IRD: 2})
		r.ok(r.next(l).RejectWith(cm.Params{IRD: 4, ORD: 16}))
		if got := r.failure(errOf(dialed()), cmerr.Rejected, "", "").Reject; !got.Enhanced || got.IRD != 4 || got.ORD != 16 {
			r.Errorf("%+v", got)
		}
	})
}

func TestDepthsAsInitiator(t *testing.T) {
	suite(t, func(r *rig) {
		for _, c := range []struct{ params, reply, local depths }{
			{depths{}, depths{3, 7}, depths{128, 3}},
			{depths{4, 4}, depths{9, 9}, depths{9, 4}},
			{depths{4, 5}, depths{manual, manual}, depths{4, 5}},
			{depths{cm.NoReads, 5}, depths{0, manual}, depths{0, 0}},
		} {
			peer, dialed := r.scriptedServer(r.ctx, cm.Params{IRD: c.params.IRD, ORD: c.params.ORD})
			r.ok(errOf(peer.Respond(scriptpeer.Reply(c.reply.word(), nil))))
			if in := r.conn(dialed).Info(); c.local != (depths{in.IRD, in.ORD}) || c.reply != (depths{in.Peer.IRD, in.Peer.ORD}) {
				r.Errorf("%+v: %+v", c, in)
			}
		}

		peer, dialed := r.scriptedServer(r.ctx, cm.Params{IRD: cm.NoReads})
		r.ok(errOf(peer.Respond(scriptpeer.Reply(peerToPeer(allNops), nil))))
		r.terminatedAsResponder(peer, scriptpeer.Cause{2, 0, 6})
		r.fails(errOf(dialed()), cmerr.Terminated, cmerr.PhaseHandshake, "this side allows none")
	})
}

func TestReplyInKind(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		for _, revision := range []byte{1, 2} {
			// The low bits and R are reserved. The peer's C is repeated.
			request := scriptpeer.Frame{Key: scriptpeer.RequestKey, Flags: scriptpeer.FlagCRC | 0x2f, Revision: revision, PrivateData: []byte("plain")}
			peer := r.scriptedClient(l)
			peer.Split = func(int) int { return 1 }
			r.ok(peer.SendFrame(request))
			in := r.conn(r.accept(r.ctx, r.next(l), cm.Params{NoCRC: true})).Info()
			want := scriptpeer.Frame{Key: scriptpeer.ReplyKey, Flags: scriptpeer.FlagCRC, Revision: revision}
			if got := r.frame(peer); !bytes.Equal(got.Bytes(), want.Bytes()) {
				r.Errorf("revision %d: replied %+v", revision, got)
			}
			wantPeer := cm.Peer{PrivateData: []byte("plain"), Revision: int(revision), Nop: cm.NopNone, CRC: true}
			if diff := cmp.Diff(wantPeer, in.Peer); diff != "" || in.IRD != 128 || in.ORD != 128 {
				r.Errorf("revision %d: %+v\n%s", revision, in, diff)
			}
		}
	})
}

func TestFallback(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{MaxRevision: 1})
		check := func(dialed pending, from netip.AddrPort) {
			accepted := background(func() (*cm.Conn, error) {
				req, err := l.Next(r.ctx)
				if err != nil {
					return nil, err
				}
				return req.Accept(r.ctx, cm.Params{})
			})
			client, server := r.conn(dialed), r.conn(accepted)
			if in := client.Info(); !in.FellBack || in.Revision != 1 || in.Nop != cm.NopNone || string(server.PrivateData()) != "hi" || from.IsValid() && in.Local != from {
				r.Errorf("%+v", in)
			}
			r.talk(client, server)
			r.talk(server, client)
		}
		p := cm.Params{PrivateData: []byte("hi")}
		check(r.dial(r.ctx, l.Addr(), p), netip.AddrPort{})

		// The second connection comes from the port that the caller chose.
		b := r.bind("127.0.0.1:0", cm.BindConfig{})
		check(background(func() (*cm.Conn, error) { return b.Dial(r.ctx, l.Addr().String(), p) }), b.Addr())
		b = r.bind("127.0.0.1:0", cm.BindConfig{})
		r.ok(b.Close())
		p.LocalAddr = b.Addr().String()
		check(r.dial(r.ctx, l.Addr(), p), b.Addr())
	})
}

func TestPeerThatIsNotMPA(t *testing.T) {
	suite(t, func(r *rig) {
		reply := func(change func(*scriptpeer.Frame)) string {
			f := scriptpeer.Reply(nil, nil)
			change(&f)
			return string(f.Bytes())
		}
		for text, answer := range map[string]string{
			`"SSH-2.0\r\n", which is not MPA`: "SSH-2.0\r\n",
			"both ends took the active role":  string(scriptpeer.Request(nil, nil).Bytes()),
			"revision 3":                      reply(func(f *scriptpeer.Frame) { f.Revision = 3 }),
			"513 bytes of private data":       reply(func(f *scriptpeer.Frame) { f.LengthError = 513 }),
		} {
			peer, dialed := r.scriptedServer(r.ctx, cm.Params{})
			r.frame(peer)
			r.ok(peer.SendRaw([]byte(answer)))
			r.fails(errOf(dialed()), cmerr.Protocol, cmerr.PhaseHandshake, text)
			r.ok(peer.ExpectClose())
		}

		peer, dialed := r.scriptedServer(r.ctx, cm.Params{})
		r.frame(peer)
		r.ok(peer.SendRaw([]byte("MPA ID")))
		peer.Conn.Close()
		r.fails(errOf(dialed()), cmerr.Reset, cmerr.PhaseHandshake, "6 bytes into its MPA reply")

		l := r.tcpListener()
		r.fails(errOf(r.dial(r.within(300*time.Millisecond), l.Addr(), cm.Params{})()), cmerr.Timeout, cmerr.PhaseHandshake, "sent no MPA reply in time")

		l = r.tcpListener()
		dialed = r.dial(r.ctx, l.Addr(), cm.Params{})
		r.ok(r.script(l.Accept()).Reset())
		r.ok(r.script(l.Accept()).Conn.Close())
		r.fails(errOf(dialed()), cmerr.Reset, cmerr.PhaseHandshake, "again in revision 1")

		l.Close()
		r.fails(errOf(r.dial(r.ctx, l.Addr(), cm.Params{})()), cmerr.Refused, cmerr.PhaseTCP, "nothing listens on "+l.Addr().String())
	})
}

func TestInvalidParams(t *testing.T) {
	suite(t, func(r *rig) {
		for text, p := range map[string]cm.Params{
			"IRD 16383":                {IRD: cm.MaxReads + 1},
			"ORD -2":                   {ORD: -2},
			"revision 3":               {MaxRevision: 3},
			"nop set":                  {Nop: cm.NopNone | cm.NopSend},
			"a nop cannot be required": {RequireNop: true, MaxRevision: 1},
			"dead-peer timeout":        {DeadPeerTimeout: time.Millisecond},
			"a source is":              {LocalAddr: "eth0"},
			"same IP version":          {LocalAddr: "::1"},
		} {
			r.fails(errOf(r.m.Dial(r.ctx, "127.0.0.1:7174", p)), cmerr.Invalid, "", text)
		}
		r.fails(errOf(r.m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{Backlog: -1})), cmerr.Invalid, "", "backlog")
	})
}

func (r *rig) tcpPair() (client, server net.Conn) {
	l := r.tcpListener()
	return r.script(net.Dial("tcp", l.Addr().String())).Conn, r.script(l.Accept()).Conn
}

func TestStreamingMode(t *testing.T) {
	suite(t, func(r *rig) {
		a, b := r.tcpPair()
		r.ok(errOf(a.Write([]byte("login"))))
		r.ok(a.SetDeadline(time.Now())) // must not outlive the conversion
		dialed := background(func() (*cm.Conn, error) { return r.m.Initiate(r.ctx, a, cm.Params{PrivateData: []byte("me")}) })
		r.ok(errOf(io.ReadFull(b, make([]byte, 5))))
		req, err := r.m.Respond(r.ctx, b)
		r.ok(err)
		server := r.conn(r.accept(r.ctx, req, cm.Params{}))
		client := r.conn(dialed)
		if string(req.PrivateData()) != "me" || req.RemoteAddr().String() != a.LocalAddr().String() || client.Info().Path.Port != "lo" {
			r.Errorf("request %q from %v; client %+v", req.PrivateData(), req.RemoteAddr(), client.Info())
		}
		r.talk(server, client)
		r.talk(client, server)
		r.ok(client.Close())
		if err := r.end(server); err != io.EOF { //nolint:errorlint // it must not be wrapped
			r.Errorf("the peer saw %v; a copy of the socket may be open", err)
		}

		a, b = r.tcpPair()
		dialed = background(func() (*cm.Conn, error) { return r.m.Initiate(r.ctx, a, cm.Params{}) })
		req, err = r.m.Respond(r.ctx, b)
		r.ok(err)
		r.ok(req.Reject([]byte("no")))
		r.fails(errOf(dialed()), cmerr.Rejected, cmerr.PhaseHandshake, "")

		a, b = r.tcpPair()
		r.ok(errOf(a.Write([]byte("unread"))))
		r.fails(errOf(r.m.Respond(r.ctx, b)), cmerr.Protocol, cmerr.PhaseHandshake, `"unread"`)
		r.dropped(scriptpeer.New(a))
		a.Close()
		r.fails(errOf(r.m.Initiate(r.ctx, a, cm.Params{})), cmerr.Closed, "", "")

		_, b = r.tcpPair()
		r.fails(errOf(r.m.Respond(r.within(300*time.Millisecond), b)), cmerr.Timeout, cmerr.PhaseHandshake, "MPA request")
		r.fails(errOf(r.m.Initiate(r.ctx, nil, cm.Params{})), cmerr.Invalid, "", "nil")
	})
}
