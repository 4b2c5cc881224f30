package server_test

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// These tests are about a user whose regions fill the limit, or who is refused by it.

func TestRegionsLetNoGarbageGather(t *testing.T) {
	const length, part = 96 << 20, 1 << 20
	socket := filepath.Join(labtest.TempDir(t), "d.sock")
	daemon := labtest.Self(t).Start(exec.Command(labtest.Build(t, "cmd/warpcmd"), "--socket", socket))
	daemon.Await("listening")
	u, before := connectTo(t, socket), resident(t, daemon.Pid(), "VmRSS")
	region, data := u.register(u.domain(), length).RegionId, bytes.Repeat([]byte{1}, part)
	for at := uint64(0); at < length; at += part {
		must(u.Store(u.ctx, &pb.StoreRequest{RegionId: region, Position: at, Data: data}))(t)
	}
	if got := must(u.load(&pb.LoadRequest{RegionId: region, Position: length - part}))(t); !bytes.Equal(got, data) {
		t.Error("Load does not give what was stored")
	}
	if grown := resident(t, daemon.Pid(), "VmHWM") - before; grown > length*3/2 && !labtest.Race() { // which multiplies the heap
		t.Errorf("the daemon has grown by %d MiB for a region of %d", grown>>20, length>>20)
	}
}

func TestAGoProgramOutlivesAFullLimit(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 1 << 20}}).Socket())
	u.register(u.domain(), 1<<20-4096)
	for _, cause := range []*pb.Error{nil, {Message: "long enough for the request itself to need the reserve"}} {
		m := &pb.AttachRequest{CallId: 1, Call: &pb.AttachRequest_Bind{Bind: &pb.Bind{Local: "x"}}}
		for id := range uint64(1000) { // as many as package client reports at once
			m.Ended = append(m.Ended, &pb.Ended{Id: id, Error: cause})
		}
		wantStatus(t, u.attach().outcome(m), codes.InvalidArgument, "^local is") // so the call was reached
	}
}

// The peer's first message may have been taken in by the time that the IRD is refused.
func TestARefusedSetUpLeavesNothingCounted(t *testing.T) {
	u, m := connectTo(t, startDaemon(t, server.Config{Limits: server.Limits{HostedMemory: 4 << 20}}).Socket()), embedded(t)
	listener, stopListening := u.cancelable()
	l := listener.listen()
	const mostReads = 16382
	for range 200 {
		qp := must(transport.NewPD().NewQP(transport.QPConfig{SendCQ: transport.NewCQ(0)}))(t)
		labtest.Check(t, qp.PostSend(transport.SendWR{Buf: make([]byte, 32<<10)}))
		req, dialed := u.request(m, l, cm.Params{QP: qp, ORD: mostReads})
		first := accept(req.Id)
		first.GetAccept().Offer = &pb.Offer{Ird: mostReads}
		wantStatus(t, u.open(first).end(), codes.ResourceExhausted, "max-hosted-memory")
		_, _ = dialed() // it may see the reset, or not yet
	}
	stopListening()
	labtest.Eventually(t, u.holdsNothing)
}
