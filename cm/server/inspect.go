package server

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// A busy connection waits for moments all the time. So a wait is reported only if a second
// sample has it too, and a connection is stuck only if it has made no progress for a while.
const (
	sampleInterval = 250 * time.Millisecond
	stuckAfter     = time.Second
	stuckAfterRTTs = 4 // if that is longer
)

// inspectionCost is about the memory that one inspection holds while it waits.
const inspectionCost = 2 << 10

// inspectionService is the API for operators. The .proto file states each contract.
type inspectionService struct {
	pb.UnimplementedInspectionServiceServer
	s *Server
}

func (v *inspectionService) InspectConnections(ctx context.Context, m *pb.InspectConnectionsRequest) (*pb.InspectConnectionsResponse, error) {
	if n := len(m.GetIds()); n == 0 || n > pageSize {
		return nil, invalid("there are %d ids, and there must be from 1 to %d", n, pageSize)
	}
	stream := meterOf(ctx)
	stream.releaseRequest() // which may have the reserve
	samples, err := (&allowance{account: stream.account, base: callBuffer}).need(ctx, len(m.GetIds())*inspectionCost)
	if err != nil {
		return nil, err
	}
	defer samples.release()

	c := callerOf(ctx)
	all := rpc.Map(v.s.table.records(c, m.GetIds()), func(r record) *inspection { return &inspection{record: r} })
	if len(all) == 0 {
		return nil, notFound("connection", m.GetIds()[0])
	}
	v.s.sample(ctx, c, all)
	if waiting := slices.DeleteFunc(slices.Clone(all), func(in *inspection) bool { return len(in.latest.Waits) == 0 }); len(waiting) > 0 {
		select {
		case <-time.After(sampleInterval):
			v.s.sample(ctx, c, waiting)
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return nil, ended(ctx)
	}
	return &pb.InspectConnectionsResponse{Inspections: rpc.Map(all, func(in *inspection) *pb.Inspection { return in.message(c.uid) })}, nil
}

// An inspection is a connection and its last two samples.
type inspection struct {
	record
	earlier, latest sample
}

func (in *inspection) add(s sample) {
	s.time = time.Now()
	in.earlier, in.latest = in.latest, s
}

func (in *inspection) message(uid uint32) *pb.Inspection {
	s := &in.latest
	m := &pb.Inspection{
		Connection: in.listing(uid), TimeUnixUs: s.time.UnixMicro(), Tcp: rpc.TCP(s.TCP),
		OwnerState: s.owner, Note: in.note(), UndeliveredBytes: int64(s.undelivered),
	}
	if s.hasEngine {
		m.Engine = rpc.Engine(&s.Snapshot)
	}
	for _, w := range s.Waits {
		if slices.Contains(in.earlier.Waits, w) {
			m.Waits = append(m.Waits, &pb.ExplainedWait{Reason: rpc.Waits.Value(w), Explanation: w.Explain()})
			m.StuckUs = max(m.StuckUs, rpc.Micros(in.stuckFor(w)))
		}
	}
	return m
}

// stuckFor returns how long a wait that both samples have has seen no progress, or 0 if that
// is not long. TCP knows when data last moved, so the engine need not read the clock. A
// program that is slowly working off a backlog shows only in the counters.
func (in *inspection) stuckFor(w transport.Wait) time.Duration {
	a, b := &in.earlier, &in.latest
	if a.TCP == nil || b.TCP == nil {
		return 0
	}
	inputMoved := a.Received != b.Received || a.Queues.HeldMessages != b.Queues.HeldMessages || a.TCP.Unread != b.TCP.Unread
	anyMoved := inputMoved || a.Sent != b.Sent || a.Queues != b.Queues || a.undelivered != b.undelivered
	var quiet time.Duration
	switch {
	case w == transport.WaitNetwork && b.TCP.Timeouts == 1: // one loss, perhaps after a long idle time
	case w == transport.WaitNetwork:
		quiet = b.TCP.SinceAck
	case w == transport.WaitPeerClose: // a FIN is no data, so only its acknowledgement dates it
		if b.TCP.Unsent+b.TCP.Unacked == 0 {
			quiet = min(b.TCP.SinceAck, b.TCP.SinceReceived)
		}
	case w == transport.WaitPeerWindow:
		quiet = b.TCP.SinceSent
	case w == transport.WaitReceive && !inputMoved:
		quiet = b.TCP.SinceReceived
	case !anyMoved:
		quiet = min(b.TCP.SinceSent, b.TCP.SinceReceived)
	}
	if quiet < stuckAfter || quiet/stuckAfterRTTs < b.TCP.RTT {
		return 0
	}
	return quiet
}

// note says what is wrong with the owner, and why any part is missing.
func (in *inspection) note() string {
	s := &in.latest
	if in.link == nil {
		return "only an established connection has counters"
	}
	var parts []string
	switch owner := fmt.Sprintf("its program, process %d,", in.owner.pid); {
	case s.owner == pb.OwnerState_OWNER_STATE_STOPPED:
		parts = append(parts, owner+" is stopped by a signal or a debugger")
	case s.owner == pb.OwnerState_OWNER_STATE_SILENT:
		parts = append(parts, fmt.Sprintf("%s did not answer within %v, and may be hung or frozen", owner, answerTimeout))
	case s.owner == pb.OwnerState_OWNER_STATE_TOO_OLD:
		parts = append(parts, owner+" was built with an older warpcm, which cannot answer")
	case !s.hasEngine:
		parts = append(parts, owner+" has not started the connection yet, or has just ended it")
	}
	if s.noTCP != nil {
		parts = append(parts, "TCP's figures are missing too: "+s.noTCP.Error())
	} else if !s.hasEngine {
		parts = append(parts, "only TCP's figures are known")
	}
	return strings.Join(parts, "; ")
}
