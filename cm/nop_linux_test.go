package cm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

const allNops = cm.NopWrite | cm.NopRead | cm.NopSend

var (
	nopOpcodes  = map[cm.Nop]scriptpeer.Opcode{cm.NopWrite: scriptpeer.OpWrite, cm.NopRead: scriptpeer.OpReadRequest, cm.NopSend: scriptpeer.OpSend}
	readNop     = scriptpeer.ReadRequest{SinkSTag: 7, SinkTO: 9, SourceSTag: 1}
	nopSegments = map[cm.Nop]scriptpeer.Segment{cm.NopWrite: scriptpeer.Write(0, 0, nil), cm.NopRead: readNop.Segment(1), cm.NopSend: scriptpeer.Send(1, nil)}
	noSharedNop = scriptpeer.Cause{2, 0, 7}
)

// eachPairOfNopSets covers the 7 × 7 sets, with markers in every other one.
func eachPairOfNopSets(r *rig, f func(r *rig, ours, theirs cm.Nop, markers bool)) {
	for ours := cm.NopWrite; ours <= allNops; ours++ {
		for theirs := cm.NopWrite; theirs <= allNops; theirs++ {
			r.run(fmt.Sprint(ours, "+", theirs), func(r *rig) { f(r, ours, theirs, (ours+theirs)%2 == 1) })
		}
	}
}

// firstMSN returns the first sequence number left on kind's queue after the nop.
func firstMSN(nop, kind cm.Nop) uint32 {
	if nop == kind {
		return 2
	}
	return 1
}

// exchange checks that Sends and Reads carry on from where the nop left off.
func (r *rig) exchange(c *cm.Conn, peer *scriptpeer.Peer, sent, received cm.Nop) {
	r.Helper()
	r.ok(c.Send(r.ctx, []byte("ours")))
	if s := r.segment(peer); s.Opcode != scriptpeer.OpSend || s.MSN != firstMSN(sent, cm.NopSend) || string(s.Payload) != "ours" {
		r.Fatalf("our first Send is %v", s)
	}
	r.ok(peer.Send(scriptpeer.Send(firstMSN(received, cm.NopSend), []byte("theirs"))))
	r.hear(c, "theirs")

	buf := make([]byte, 600) // long enough to hold a marker
	read := background(func() (int, error) { return 0, c.Read(r.ctx, buf, transport.Remote{STag: 5, Length: 600}) })
	s := r.segment(peer)
	request, err := s.ReadRequest()
	if err != nil || s.MSN != firstMSN(sent, cm.NopRead) {
		r.Fatalf("our first Read is %v, %v", s, err)
	}
	r.ok(peer.Send(request.Response(make([]byte, 600)), readNop.Segment(firstMSN(received, cm.NopRead))))
	r.ok(errOf(read()))
	if s := r.segment(peer); s.Opcode != scriptpeer.OpReadResponse {
		r.Fatalf("their first Read got %v", s)
	}
}

func TestNopSetsAsInitiator(t *testing.T) {
	suite(t, func(r *rig) {
		eachPairOfNopSets(r, func(r *rig, ours, theirs cm.Nop, markers bool) {
			peer, dialed := r.scriptedServer(r.ctx, cm.Params{Nop: ours, IRD: 8, ORD: 8, Markers: markers, NoNudge: true})
			reply := scriptpeer.Reply(peerToPeer(theirs), nil)
			if markers {
				reply.Flags |= scriptpeer.FlagMarkers
			}
			request, err := peer.Respond(reply)
			if err != nil || *request.Enhanced != *peerToPeer(ours) {
				r.Fatalf("request %+v, %v", request.Enhanced, err)
			}
			if ours&theirs == 0 {
				if ours != cm.NopSend || theirs != cm.NopWrite {
					r.terminatedAsResponder(peer, noSharedNop)
				} else if s := r.segment(peer); s.Opcode != scriptpeer.OpWrite { // it could be Linux
					r.Fatalf("got %v, want the nop that the reply named", s)
				}
				e := r.failure(errOf(dialed()), cmerr.Terminated, cmerr.PhaseNop, "no nop in common")
				if *e.Terminate != (cmerr.Terminate{Layer: 2, Code: 7}) {
					r.Errorf("cause %+v", e.Terminate)
				}
				return
			}
			c := r.conn(dialed)
			nop, first := c.Info().Nop, r.segment(peer)
			if nop&ours&theirs == 0 || first.Opcode != nopOpcodes[nop] || !first.Last {
				r.Fatalf("reported %v and sent %v", nop, first)
			}
			if nop == cm.NopRead {
				read, err := first.ReadRequest()
				if err != nil || read.Size != 0 {
					r.Fatalf("the Read nop is %+v, %v", read, err)
				}
				r.ok(peer.Send(read.Response(nil)))
			} else if len(first.Payload) != 0 {
				r.Fatalf("the nop is %v", first)
			}
			r.exchange(c, peer, nop, cm.NopNone)
		})
	})
}

func TestNopSetsAsResponder(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		eachPairOfNopSets(r, func(r *rig, ours, theirs cm.Nop, markers bool) {
			request := scriptpeer.Request(peerToPeer(theirs), nil)
			if markers {
				request.Flags |= scriptpeer.FlagMarkers
			}
			peer, req := r.request(l, request)
			accepted := r.accept(r.ctx, req, cm.Params{Nop: ours, IRD: 8, ORD: 8, Markers: markers})
			reply := r.frame(peer)
			peer.Agree(request, reply)
			var nop cm.Nop
			for kind := range nopOpcodes {
				if *reply.Enhanced == *peerToPeer(kind) {
					nop = kind
				}
			}
			if req.Peer().Nop != theirs || nop&ours == 0 || (nop&theirs == 0) != (ours&theirs == 0) {
				r.Fatalf("saw %v and replied %+v", req.Peer().Nop, reply.Enhanced)
			}
			if nop&theirs == 0 {
				r.ok(peer.Send(scriptpeer.Terminate{Cause: noSharedNop}.Segment()))
				e := r.failure(errOf(accepted()), cmerr.Terminated, cmerr.PhaseNop, "no nop in common")
				if *e.Terminate != (cmerr.Terminate{Layer: 2, Code: 7, Remote: true}) {
					r.Errorf("cause %+v", e.Terminate)
				}
				r.ok(peer.ExpectClose())
				return
			}
			r.ok(peer.Send(nopSegments[nop]))
			c := r.conn(accepted)
			if nop == cm.NopRead {
				if s := r.segment(peer); s.String() != readNop.Response(nil).String() {
					r.Fatalf("the Read nop got %v", s)
				}
			}
			r.exchange(c, peer, cm.NopNone, nop)
		})
	})
}

func TestBadFirstFPDU(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		for name, c := range map[string]struct {
			segment scriptpeer.Segment
			damage  scriptpeer.Damage
			want    scriptpeer.Cause
		}{
			"data":         {scriptpeer.Write(1, 0, []byte("data")), scriptpeer.Damage{}, noSharedNop},
			"much data":    {scriptpeer.Send(1, make([]byte, 60000)), scriptpeer.Damage{}, noSharedNop},
			"another kind": {nopSegments[cm.NopSend], scriptpeer.Damage{}, noSharedNop},
			"bad CRC":      {nopSegments[cm.NopWrite], scriptpeer.Damage{CRC: 1}, scriptpeer.Cause{2, 0, 2}},
			"bad opcode":   {scriptpeer.Tagged(15, 0, 0, nil), scriptpeer.Damage{}, scriptpeer.Cause{0, 2, 6}},
		} {
			r.run(name, func(r *rig) {
				peer, req := r.request(l, scriptpeer.Request(peerToPeer(allNops), nil))
				accepted := r.accept(r.ctx, req, cm.Params{})
				r.frame(peer)
				r.ok(peer.SendDamaged(c.segment, c.damage))
				r.terminated(peer, c.want)
				r.fails(errOf(accepted()), cmerr.Terminated, cmerr.PhaseNop, "not the agreed write nop")
			})
		}
	})
}

func TestMessageRightBehindTheNop(t *testing.T) {
	suite(t, func(r *rig) {
		peer, req := r.request(r.listen(cm.ListenConfig{}), scriptpeer.Request(peerToPeer(allNops), nil))
		accepted := r.accept(r.ctx, req, cm.Params{})
		r.frame(peer)
		r.ok(peer.Send(nopSegments[cm.NopWrite], scriptpeer.Send(1, []byte("early"))))
		r.hear(r.conn(accepted), "early")
	})
}

func TestFirstMessageRule(t *testing.T) {
	suite(t, func(r *rig) {
		l := r.listen(cm.ListenConfig{})
		start := func(r *rig, p cm.Params) *scriptpeer.Peer {
			peer, req := r.request(l, scriptpeer.Request(&scriptpeer.Enhanced{IRD: 1, ORD: 1, WriteNop: true}, nil))
			c := r.conn(r.accept(r.ctx, req, p))
			if e := r.frame(peer).Enhanced; e.PeerToPeer || e.WriteNop || c.Info().Nop != cm.NopNone {
				r.Fatalf("without A, the reply is %+v and the nop is %v", e, c.Info().Nop)
			}
			sent := background(func() (int, error) { return 0, c.Send(r.ctx, []byte("first")) })
			r.Cleanup(func() { r.ok(errOf(sent())) })
			return peer
		}
		r.run("the responder waits", func(r *rig) {
			peer := start(r, cm.Params{})
			r.ok(peer.ExpectSilence(300 * time.Millisecond))
			r.ok(peer.Send(scriptpeer.Send(1, nil)))
			if s := r.segment(peer); string(s.Payload) != "first" {
				r.Fatalf("got %v", s)
			}
		})
		r.run("revision 1 has no nop", func(r *rig) {
			client, server := r.connect(l, cm.Params{MaxRevision: 1}, cm.Params{})
			sent := background(func() (int, error) { return 0, server.Send(r.ctx, []byte("first")) })
			r.fails(errOf(client.RecvMessage(r.within(glance))), cmerr.Timeout, "", "")
			r.talk(client, server)
			r.hear(client, "first")
			r.ok(errOf(sent()))
		})
		r.run("send first", func(r *rig) {
			began := time.Now()
			s := r.segment(start(r, cm.Params{SendFirst: true, SendFirstDelay: 50 * time.Millisecond}))
			if string(s.Payload) != "first" || time.Since(began) < 50*time.Millisecond {
				r.Fatalf("got %v after %v", s, time.Since(began))
			}
		})
		r.run("the initiator takes a message behind the reply", func(r *rig) {
			peer, dialed := r.scriptedServer(r.ctx, cm.Params{Nop: cm.NopNone})
			if e := r.frame(peer).Enhanced; *e != (scriptpeer.Enhanced{IRD: 128, ORD: 128}) {
				r.Fatalf("request %+v", e)
			}
			reply := scriptpeer.Reply(&scriptpeer.Enhanced{}, nil).Bytes()
			r.ok(peer.SendRaw(append(reply, peer.Encode(scriptpeer.Send(1, []byte("early")))...)))
			r.hear(r.conn(dialed), "early")
		})
	})
}

func TestRequireNop(t *testing.T) {
	suite(t, func(r *rig) {
		for _, reply := range []*scriptpeer.Enhanced{nil, {IRD: 1}} {
			peer, dialed := r.scriptedServer(r.ctx, cm.Params{})
			r.ok(errOf(peer.Respond(scriptpeer.Reply(reply, nil))))
			if nop := r.conn(dialed).Info().Nop; nop != cm.NopNone {
				r.Errorf("a reply without peer-to-peer mode gave nop %v", nop)
			}
			peer.Conn.Close()

			peer, dialed = r.scriptedServer(r.ctx, cm.Params{RequireNop: true})
			r.ok(errOf(peer.Respond(scriptpeer.Reply(reply, nil))))
			r.terminated(peer, noSharedNop)
			r.fails(errOf(dialed()), cmerr.Terminated, cmerr.PhaseNop, "a nop is required")
		}

		peer, req := r.request(r.listen(cm.ListenConfig{}), scriptpeer.Request(nil, nil))
		r.fails(errOf(req.Accept(r.ctx, cm.Params{RequireNop: true})), cmerr.Protocol, cmerr.PhaseNop, "a nop is required")
		if !r.frame(peer).Has(scriptpeer.FlagReject) {
			r.Error("the request was not rejected")
		}

		old := r.listen(cm.ListenConfig{MaxRevision: 1})
		r.fails(errOf(r.dial(r.ctx, old.Addr(), cm.Params{RequireNop: true})()), cmerr.Reset, cmerr.PhaseHandshake, "without sending its MPA reply")
	})
}
