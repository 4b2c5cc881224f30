package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/transport"
)

func (a *app) showConnection(ctx context.Context, id uint64) error {
	admin, err := daemon(ctx, a, client.OpenAdmin)
	if err != nil {
		return err
	}
	defer admin.Close()
	list, err := a.inspect(ctx, admin, id)
	if err != nil {
		return err
	}
	if len(list) == 0 {
		return cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "this user has no connection with id %d: it has ended, or never existed", id)
	}
	a.out.Object(inspectionObjectOf(&list[0]))
	a.printInspection(&list[0])
	return nil
}

// An activity is the one word that sums up a connection.
type activity string

const (
	idle    activity = "idle"
	active  activity = "active" // data has moved within activeWithin
	waiting activity = "waiting"
	stuck   activity = "stuck"

	activeWithin = time.Second
)

// activityOf returns "" if too little is known.
func activityOf(in *client.Inspection) activity {
	switch s := &in.Snapshot; {
	case in.Stuck > 0:
		return stuck
	case len(s.Waits) > 0:
		return waiting
	case s.TCP == nil:
		return ""
	case min(s.TCP.SinceSent, s.TCP.SinceReceived) < activeWithin:
		return active
	default:
		return idle
	}
}

func (v activity) styled() ui.Styled {
	switch v {
	case stuck:
		return ui.Bad(string(v))
	case waiting:
		return ui.Warn(string(v))
	default:
		return ui.Good(string(v))
	}
}

func (a *app) printInspection(in *client.Inspection) {
	c, s := &in.Connection, &in.Snapshot
	// field prints a label, and text that a terminal wraps beside it.
	field := func(label, format string, args ...any) {
		const width = 11
		for _, line := range a.out.Fit(fmt.Sprintf(format, args...), width+1) {
			a.out.Linef("%-*s %s", width, ui.Bold(label), line)
			label = ""
		}
	}
	field("id", "%d, %s, for %v", c.ID, strings.ReplaceAll(string(c.Kind), "_", " "), age(c.Since))
	field("owner", "%s", strings.TrimPrefix(fmt.Sprintf("%s, pid %d, uid %d", c.Program, c.PID, c.UID), ", "))
	if c.Local.IsValid() {
		field("local", "%s", strings.TrimSuffix(fmt.Sprintf("%v on %s", c.Local, c.Info.Path.Port), " on "))
	}
	if c.Remote.IsValid() {
		field("remote", "%v", c.Remote)
	}
	if v := activityOf(in); v != "" {
		a.out.Linef("%-11s %s%s", ui.Bold("activity"), v.styled(), activityDetail(in, v))
	}
	for _, w := range s.Waits {
		field("waiting for", "%s", w.Explain())
	}
	if in.Note != "" {
		field("note", "%s", in.Note)
	}

	if q := &s.Queues; in.HasEngine {
		a.out.Linef("")
		field("sent", "%s", trafficText(s.Sent))
		field("received", "%s", trafficText(s.Received))
		field("served", "%s to the peer's Reads, %s from its Writes", bytesText(s.Served.ReadBytes), bytesText(s.Served.WriteBytes))
		field("send queue", "%d unsent, %d in flight", q.Unsent, q.InFlight)
		field("Reads", "%d of ours outstanding (at most %d), %d of the peer's (at most %d)", q.Reads, q.ORD, q.PeerReads, c.Info.IRD)
		field("receives", "%d posted; messages held without one: %d (%s); stalls: %d", q.Receives, q.HeldMessages, bytesText(q.HeldBytes), s.RecvStalls)
		if c.Kind == client.KindHosted {
			field("client", "%s waiting in the daemon", ui.Bytes(in.Undelivered))
		} else {
			field("completions", "%d not polled", q.Completions)
		}
	}
	if t := s.TCP; t != nil {
		a.out.Linef("")
		field("round trip", "%s, at best %s", ui.Duration(t.RTT), ui.Duration(t.MinRTT))
		field("retransmits", "%d", t.Retransmits)
		field("windows", "the peer's %s, ours %s, congestion %s; MSS %d", bytesText(t.PeerWindow), bytesText(t.ReceiveWindow), bytesText(t.CongestionWindow), t.MSS)
		field("socket", "%s unsent, %s unacknowledged, %s unread", bytesText(t.Unsent), bytesText(t.Unacked), bytesText(t.Unread))
		field("TCP totals", "%s acknowledged, %s received", bytesText(t.BytesAcked), bytesText(t.BytesReceived))
	}
}

func activityDetail(in *client.Inspection, v activity) (text string) {
	switch t := in.Snapshot.TCP; v {
	case stuck:
		text = ": no progress for " + ui.Duration(in.Stuck)
	case idle:
		text = ": no data has moved for " + ui.Duration(min(t.SinceSent, t.SinceReceived))
	case active:
		text = ": data has moved within the last second"
	default:
	}
	if state := in.Snapshot.State; state != transport.Connected {
		text += " (" + state.String() + ")"
	}
	return text
}

func trafficText(t transport.Traffic) string {
	count := func(n uint64, noun string) string { return ui.Count(int64(n), noun) }
	return fmt.Sprintf("%s: %s, %s, %s, %s", bytesText(t.Bytes), count(t.Sends, "Send"), count(t.Writes, "Write"), count(t.Reads, "Read"), count(t.Atomics, "atomic"))
}

// bytesText takes a negative size for one that is not known.
func bytesText[N int | uint64](n N) string {
	if int64(n) < 0 {
		return "unknown"
	}
	return ui.Bytes(int64(n))
}
