package rpc

import (
	"math"
	"slices"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/transport"
)

// AnswersInspect is the metadata key by which an Attach call says that its client
// answers the notice inspect.
const AnswersInspect = "warpcm-inspect"

// Waits translates what a connection waits for.
var Waits = NewEnum[pb.Wait, transport.Wait]("WAIT_", pb.Wait_name)

// Snapshot describes a handed-off connection to the daemon.
func Snapshot(id uint64, s transport.Snapshot) *pb.Snapshot {
	return &pb.Snapshot{Id: id, Engine: Engine(&s), Tcp: TCP(s.TCP), Waits: Map(s.Waits, Waits.Value)}
}

// SnapshotOf is the inverse of [Snapshot]. It keeps each known wait once, and no other.
func SnapshotOf(m *pb.Snapshot) transport.Snapshot {
	s := EngineOf(m.GetEngine())
	s.TCP = TCPOf(m.GetTcp())
	for _, value := range m.GetWaits() {
		if w := Waits.Name(value); w != "" && !slices.Contains(s.Waits, w) {
			s.Waits = append(s.Waits, w)
		}
	}
	return s
}

// Engine returns all of s but TCP's figures and the waits.
func Engine(s *transport.Snapshot) *pb.Engine {
	q, count := &s.Queues, func(n int) uint32 { return uint32(int32Of(n)) }
	return &pb.Engine{
		Closing: s.State == transport.Closing, Ended: s.State == transport.Ended,
		Sent: traffic(s.Sent), Received: traffic(s.Received), RecvStalls: s.RecvStalls,
		ServedReadBytes: s.Served.ReadBytes, ServedWriteBytes: s.Served.WriteBytes,
		Queues: &pb.Queues{
			Unsent: count(q.Unsent), InFlight: count(q.InFlight),
			Reads: count(q.Reads), Ord: count(q.ORD), PeerReads: count(q.PeerReads),
			Receives: count(q.Receives), HeldMessages: count(q.HeldMessages), HeldBytes: count(q.HeldBytes),
			Completions: count(q.Completions),
		},
	}
}

// EngineOf is the inverse of [Engine].
func EngineOf(m *pb.Engine) transport.Snapshot {
	q, count := m.GetQueues(), func(n uint32) int { return int(min(n, math.MaxInt32)) }
	s := transport.Snapshot{
		State:  transport.Connected,
		Stats:  transport.Stats{Sent: trafficOf(m.GetSent()), Received: trafficOf(m.GetReceived()), RecvStalls: m.GetRecvStalls()},
		Served: transport.Served{ReadBytes: m.GetServedReadBytes(), WriteBytes: m.GetServedWriteBytes()},
		Queues: transport.Queues{
			Unsent: count(q.GetUnsent()), InFlight: count(q.GetInFlight()),
			Reads: count(q.GetReads()), ORD: count(q.GetOrd()), PeerReads: count(q.GetPeerReads()),
			Receives: count(q.GetReceives()), HeldMessages: count(q.GetHeldMessages()), HeldBytes: count(q.GetHeldBytes()),
			Completions: count(q.GetCompletions()),
		},
	}
	if m.GetEnded() {
		s.State = transport.Ended
	} else if m.GetClosing() {
		s.State = transport.Closing
	}
	return s
}

func traffic(t transport.Traffic) *pb.Traffic {
	return &pb.Traffic{Bytes: t.Bytes, Fpdus: t.FPDUs, Syscalls: t.Syscalls, Sends: t.Sends, Writes: t.Writes, Reads: t.Reads, Atomics: t.Atomics}
}

func trafficOf(m *pb.Traffic) transport.Traffic {
	return transport.Traffic{
		Bytes: m.GetBytes(), FPDUs: m.GetFpdus(), Syscalls: m.GetSyscalls(),
		Sends: m.GetSends(), Writes: m.GetWrites(), Reads: m.GetReads(), Atomics: m.GetAtomics(),
	}
}

// TCP returns nil for nil.
//
//nolint:dupl // TCPOf has the same shape, being its inverse
func TCP(t *transport.TCPStats) *pb.TCP {
	if t == nil {
		return nil
	}
	return &pb.TCP{
		RttUs: Micros(t.RTT), RttVarUs: Micros(t.RTTVar), MinRttUs: Micros(t.MinRTT),
		Retransmits: t.Retransmits, Timeouts: int32Of(t.Timeouts), Probes: int32Of(t.Probes),
		Mss: int32Of(t.MSS), CongestionWindow: int32Of(t.CongestionWindow),
		PeerWindow: int32Of(t.PeerWindow), ReceiveWindow: int32Of(t.ReceiveWindow),
		Unsent: int32Of(t.Unsent), Unacked: int32Of(t.Unacked), Unread: int32Of(t.Unread),
		BytesAcked: t.BytesAcked, BytesReceived: t.BytesReceived,
		SinceSentUs: Micros(t.SinceSent), SinceReceivedUs: Micros(t.SinceReceived), SinceAckUs: Micros(t.SinceAck),
	}
}

// TCPOf is the inverse of [TCP].
//
//nolint:dupl // as above
func TCPOf(m *pb.TCP) *transport.TCPStats {
	if m == nil {
		return nil
	}
	return &transport.TCPStats{
		RTT: Duration(m.RttUs), RTTVar: Duration(m.RttVarUs), MinRTT: Duration(m.MinRttUs),
		Retransmits: m.Retransmits, Timeouts: int(m.Timeouts), Probes: int(m.Probes),
		MSS: int(m.Mss), CongestionWindow: int(m.CongestionWindow),
		PeerWindow: int(m.PeerWindow), ReceiveWindow: int(m.ReceiveWindow),
		Unsent: int(m.Unsent), Unacked: int(m.Unacked), Unread: int(m.Unread),
		BytesAcked: m.BytesAcked, BytesReceived: m.BytesReceived,
		SinceSent: Duration(m.SinceSentUs), SinceReceived: Duration(m.SinceReceivedUs), SinceAck: Duration(m.SinceAckUs),
	}
}

// AccessOf returns the rights that a message about a region names.
func AccessOf(m interface {
	GetRemoteRead() bool
	GetRemoteWrite() bool
	GetRemoteAtomic() bool
}) (access transport.Access) {
	if m.GetRemoteRead() {
		access |= transport.RemoteRead
	}
	if m.GetRemoteWrite() {
		access |= transport.RemoteWrite
	}
	if m.GetRemoteAtomic() {
		access |= transport.RemoteAtomic
	}
	return access
}
