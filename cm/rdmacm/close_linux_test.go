package rdmacm_test

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// scriptedDial returns an ID whose request a scripted peer has read.
func (b bench) scriptedDial() (*rdmacm.ID, *scriptpeer.Peer) {
	b.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	b.ok(err)
	defer l.Close()
	id := b.dial(l.Addr().(*net.TCPAddr).AddrPort(), nil)
	c, err := l.Accept()
	b.ok(err)
	b.Cleanup(func() { c.Close() })
	peer := scriptpeer.New(c)
	_, err = peer.RecvFrame()
	b.ok(err)
	return id, peer
}

// The peer answers the close with a Terminate, so the queue pair has ended in
// order by the time that the loss is known.
func TestLossyCloseIsReported(t *testing.T) {
	bothWays(t, func(b bench) {
		for _, way := range []string{"Disconnect", "blocking Disconnect", "DestroyQP"} {
			id, peer := b.scriptedDial()
			b.ok(peer.SendFrame(scriptpeer.Reply(nil, nil)))
			b.expect(id, rdmacm.EventEstablished, nil)
			b.ok(id.QP().PostSend(transport.SendWR{Op: transport.Send, Buf: []byte("lost")}))
			refused := make(chan error, 1)
			go func() {
				defer peer.Conn.Close()
				_, err := peer.Recv()
				refused <- errors.Join(err, peer.ExpectClose(), peer.Send(scriptpeer.Terminate{Cause: scriptpeer.Cause{1, 2, 2}}.Segment()))
			}()
			switch way {
			case "Disconnect":
				b.ok(id.Disconnect())
			case "DestroyQP":
				id.DestroyQP()
			default:
				b.ok(id.Migrate(nil))
				b.fails(id.Disconnect(), cmerr.Terminated)
				b.fails(id.Disconnect(), cmerr.Terminated)
			}
			b.expect(id, rdmacm.EventDisconnected, cmerr.Terminated)
			b.ok(<-refused)
		}
	})
}

func TestLossIsReportedWhenThePeerClosesFirst(t *testing.T) {
	bothWays(t, func(b bench) {
		id, peer := b.scriptedDial()
		b.ok(peer.SendFrame(scriptpeer.Reply(nil, nil)))
		b.expect(id, rdmacm.EventEstablished, nil)
		b.ok(id.QP().PostSend(transport.SendWR{Buf: make([]byte, 64<<20)}))
		b.ok(peer.Conn.(*net.TCPConn).CloseWrite())
		b.expect(id, rdmacm.EventDisconnected, cmerr.Reset)
	})
}

// A Linux responder would not survive an end before it has had its nop.
func TestDestroyDuringConnectStillSendsTheNop(t *testing.T) {
	bothWays(t, func(b bench) {
		id, peer := b.scriptedDial()
		id.Destroy()
		b.ok(peer.SendFrame(scriptpeer.Reply(&scriptpeer.Enhanced{PeerToPeer: true, WriteNop: true, IRD: 1}, nil)))
		s, err := peer.Recv()
		for ; err == nil && s.Opcode == scriptpeer.OpWrite; s, err = peer.Recv() {
		}
		b.ok(err)
		probe, err := s.ReadRequest()
		b.ok(err)
		b.ok(peer.Send(probe.Response(nil)))
		for err == nil {
			_, err = peer.Recv()
		}
		b.fails(err, syscall.ECONNRESET)
	})
}
