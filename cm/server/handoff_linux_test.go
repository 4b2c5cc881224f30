package server_test

import (
	"net"
	"syscall"
	"testing"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

// Whichever of its two connections a client loses first, a Linux responder must
// get its nop, and have answered, before the stream ends.
func TestHandOffToAClientThatHasGone(t *testing.T) {
	s := startDaemon(t, server.Config{})
	l := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	for _, lost := range []string{"descriptors", "stream"} {
		u, cancel := connectTo(t, s.Socket()).cancelable()
		defer cancel()
		a := u.attach()
		labtest.Check(t, a.Send(&pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Connect{Connect: &pb.Connect{Remote: l.Addr().String()}}}))
		peer := scriptpeer.New(must(l.Accept())(t))
		defer peer.Conn.Close()
		must(peer.RecvFrame())(t)
		if a.passer.Close(); lost == "stream" {
			cancel()
		}
		labtest.Check(t, peer.SendFrame(scriptpeer.Reply(&scriptpeer.Enhanced{PeerToPeer: true, WriteNop: true, IRD: 1}, nil)))

		segment := must(peer.Recv())(t)
		for segment.Opcode == scriptpeer.OpWrite { // the nop, and nudges
			segment = must(peer.Recv())(t)
		}
		err := peer.Send(must(segment.ReadRequest())(t).Response(nil))
		for err == nil {
			_, err = peer.Recv()
		}
		wantError(t, err, syscall.ECONNRESET)
	}
}
