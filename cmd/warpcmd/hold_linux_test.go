package main

import (
	"context"
	"io"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

// A heldCall is a hosted connection whose responder has sent nothing but its reply.
type heldCall struct {
	t      *testing.T
	daemon *labtest.Process
	api    pb.ConnectionManagerServiceClient
	stream pb.ConnectionManagerService_OpenClient
	cancel context.CancelFunc
	id     uint64
}

func (c *heldCall) signal(sig syscall.Signal) {
	labtest.Check(c.t, c.daemon.Signal(sig))
	c.daemon.Await("msg=stopping")
}

func TestEveryEndHoldsTheStreamForASilentResponder(t *testing.T) {
	var running sync.WaitGroup // they only wait, so more may run than there are cores
	defer running.Wait()
	for name, tt := range map[string]struct {
		stopTimeout string
		beforeReply bool
		end         func(*heldCall)
	}{
		"a cancelled call":    {"1m", false, func(c *heldCall) { c.cancel() }},
		"a cancelled set-up":  {"1m", true, func(c *heldCall) { c.cancel() }},
		"a half-close":        {"1m", false, func(c *heldCall) { _ = c.stream.CloseSend() }},
		"a failed operation":  {"1m", false, func(c *heldCall) { _ = c.stream.Send(&pb.OpenRequest{}) }},
		"a stop":              {"1m", false, func(c *heldCall) { c.signal(syscall.SIGTERM) }},
		"a stop in a set-up":  {"0s", true, func(c *heldCall) { c.signal(syscall.SIGTERM) }},
		"the stop's time-out": {"0s", false, func(c *heldCall) { c.signal(syscall.SIGTERM) }},
		"further signals": {"1m", false, func(c *heldCall) {
			for range 3 {
				c.signal(syscall.SIGINT)
			}
		}},
		"a cancelled call and a stop": {"0s", false, func(c *heldCall) { c.cancel(); c.signal(syscall.SIGTERM) }},
		"Disconnect": {"1m", false, func(c *heldCall) {
			ctx := patient(c.t)
			go c.api.Disconnect(ctx, &pb.DisconnectRequest{Id: c.id}) //nolint:errcheck // it outlasts the hold
		}},
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				socket := filepath.Join(labtest.TempDir(t), "d.sock")
				c := &heldCall{t: t, daemon: labtest.Self(t).Start(command(nil, "--socket", socket, "--stop-timeout", tt.stopTimeout))}
				c.daemon.Await("msg=listening")
				api, conn, err := hostedAPI(socket)
				labtest.Check(t, err)
				defer conn.Close()
				ctx, cancel := context.WithCancel(patient(t))
				c.api, c.cancel, c.stream = api, cancel, must(api.Open(ctx))(t)
				l := labtest.Self(t).Listen("127.0.0.1:0")
				start := time.Now()
				labtest.Check(t, c.stream.Send(connectTo(l.Addr().String())))
				peer := scriptpeer.New(must(l.Accept())(t))
				defer peer.Conn.Close()
				must(peer.RecvFrame())(t)

				reply := scriptpeer.Reply(&scriptpeer.Enhanced{PeerToPeer: true, WriteNop: true, IRD: 1, ORD: 1}, nil)
				if tt.beforeReply {
					tt.end(c)
					_ = peer.SendFrame(reply) // if the stream has ended, the check below says so
				} else {
					labtest.Check(t, peer.SendFrame(reply))
					c.id = must(c.stream.Recv())(t).GetEstablished().GetId()
					tt.end(c)
				}
				labtest.Check(t, peer.Conn.SetReadDeadline(start.Add(labtest.Patience)))
				_, err = io.Copy(io.Discard, peer.Conn)
				// A busy machine can only lengthen the hold.
				if held := time.Since(start); held < 2*time.Second || held >= labtest.Patience {
					t.Errorf("the stream ended after %v: %v", held, err)
				}
			})
		})
	}
}
