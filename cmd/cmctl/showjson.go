package main

import (
	"time"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/transport"
)

// inspectionObject is the JSON form of a connection's insides.
type inspectionObject struct {
	*connectionObject
	Time       time.Time         `json:"time"`
	Activity   activity          `json:"activity,omitempty"`
	Stuck      int64             `json:"stuck_us,omitempty"`
	Waiting    []waitObject      `json:"waiting"`
	OwnerState client.OwnerState `json:"owner_state,omitempty"`
	Note       string            `json:"note,omitempty"`
	*engineObject
	TCP *tcpObject `json:"tcp,omitempty"`
}

type waitObject struct {
	Reason      transport.Wait `json:"reason"`
	Explanation string         `json:"explanation"`
}

type engineObject struct {
	State      string        `json:"state"`
	Sent       trafficObject `json:"sent"`
	Received   trafficObject `json:"received"`
	Served     servedObject  `json:"served"`
	RecvStalls uint64        `json:"recv_stalls"`
	Queues     struct {
		queuesObject
		Undelivered int64 `json:"undelivered_bytes"`
	} `json:"queues"`
}

type trafficObject struct {
	Bytes    uint64 `json:"bytes"`
	FPDUs    uint64 `json:"fpdus"`
	Syscalls uint64 `json:"syscalls"`
	Sends    uint64 `json:"sends"`
	Writes   uint64 `json:"writes"`
	Reads    uint64 `json:"reads"`
	Atomics  uint64 `json:"atomics"`
}

type servedObject struct {
	ReadBytes  uint64 `json:"read_bytes"`
	WriteBytes uint64 `json:"write_bytes"`
}

type queuesObject struct {
	Unsent       int `json:"unsent"`
	InFlight     int `json:"in_flight"`
	Reads        int `json:"reads"`
	ORD          int `json:"-"` // the connection has it
	PeerReads    int `json:"peer_reads"`
	Receives     int `json:"receives"`
	HeldMessages int `json:"held_messages"`
	HeldBytes    int `json:"held_bytes"`
	Completions  int `json:"completions"`
}

type tcpObject struct {
	RTT              int64  `json:"rtt_us"`
	RTTVar           int64  `json:"rtt_var_us"`
	MinRTT           int64  `json:"min_rtt_us"`
	Retransmits      uint64 `json:"retransmits"`
	Timeouts         int    `json:"timeouts"`
	Probes           int    `json:"probes"`
	MSS              int    `json:"mss"`
	CongestionWindow int    `json:"congestion_window"`
	PeerWindow       *int   `json:"peer_window,omitempty"`
	ReceiveWindow    *int   `json:"receive_window,omitempty"`
	Unsent           int    `json:"unsent"`
	Unacked          int    `json:"unacked"`
	Unread           int    `json:"unread"`
	BytesAcked       uint64 `json:"bytes_acked"`
	BytesReceived    uint64 `json:"bytes_received"`
	SinceSent        int64  `json:"since_sent_us"`
	SinceReceived    int64  `json:"since_received_us"`
	SinceAck         int64  `json:"since_ack_us"`
}

func inspectionObjectOf(in *client.Inspection) *inspectionObject {
	s := &in.Snapshot
	o := &inspectionObject{
		connectionObject: connectionObjectOf(in.Connection), Time: in.Time,
		Activity: activityOf(in), Stuck: ui.Micros(in.Stuck), Waiting: []waitObject{}, OwnerState: in.Owner, Note: in.Note,
		TCP: tcpObjectOf(s.TCP),
	}
	for _, w := range s.Waits {
		o.Waiting = append(o.Waiting, waitObject{w, w.Explain()})
	}
	if in.HasEngine {
		o.engineObject = &engineObject{
			State: s.State.String(), Sent: trafficObject(s.Sent), Received: trafficObject(s.Received), Served: servedObject(s.Served), RecvStalls: s.RecvStalls,
		}
		o.Queues.queuesObject, o.Queues.Undelivered = queuesObject(s.Queues), in.Undelivered
	}
	return o
}

func tcpObjectOf(t *transport.TCPStats) *tcpObject {
	if t == nil {
		return nil
	}
	known := func(window int) *int {
		if window < 0 {
			return nil
		}
		return &window
	}
	return &tcpObject{
		RTT: ui.Micros(t.RTT), RTTVar: ui.Micros(t.RTTVar), MinRTT: ui.Micros(t.MinRTT),
		Retransmits: t.Retransmits, Timeouts: t.Timeouts, Probes: t.Probes,
		MSS: t.MSS, CongestionWindow: t.CongestionWindow, PeerWindow: known(t.PeerWindow), ReceiveWindow: known(t.ReceiveWindow),
		Unsent: t.Unsent, Unacked: t.Unacked, Unread: t.Unread, BytesAcked: t.BytesAcked, BytesReceived: t.BytesReceived,
		SinceSent: ui.Micros(t.SinceSent), SinceReceived: ui.Micros(t.SinceReceived), SinceAck: ui.Micros(t.SinceAck),
	}
}
