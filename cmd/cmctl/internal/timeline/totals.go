package timeline

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/internal/trace"
)

// maxOpen bounds the requests that are remembered until they complete.
const maxOpen = 1 << 17

// totals sum a trace up.
type totals struct {
	sent, received traffic
	open           map[uint64]request
	slowest        request // of the send queue, since a receive waits for the peer's program

	pause    time.Duration // the longest between two events
	pauseEnd time.Time

	latest     time.Time
	ended      bool
	incomplete bool // events are missing
}

type traffic struct{ messages, bytes int64 }

type request struct {
	number uint64
	op     string
	posted time.Time
	took   time.Duration
}

// add counts l. For a completion it returns the time since the post, if that is known.
func (t *totals) add(l *trace.Line) time.Duration {
	if gap := l.Time.Sub(t.latest); gap > t.pause && !t.latest.IsZero() && l.Event != trace.Dropped {
		t.pause, t.pauseEnd = gap, l.Time
	}
	t.latest = l.Time
	switch l.Event {
	case trace.Sent:
		t.sent.add(l)
	case trace.Received:
		t.received.add(l)
	case trace.Post:
		if t.open == nil {
			t.open = map[uint64]request{}
		}
		if len(t.open) < maxOpen {
			t.open[l.Request] = request{number: l.Request, op: opName(l.Op), posted: l.Time}
		}
	case trace.Completion:
		r, known := t.open[l.Request]
		if !known {
			break
		}
		delete(t.open, l.Request)
		if r.took = l.Time.Sub(r.posted); r.took > t.slowest.took && r.op != "Recv" {
			t.slowest = r
		}
		return r.took
	case trace.Failed, trace.End:
		t.ended = true
	case trace.Dropped, trace.Truncated:
		t.incomplete = true
	default:
	}
	return 0
}

func (t *traffic) add(l *trace.Line) {
	if !l.More {
		t.messages++
	}
	if !controlMessages[l.Op] {
		t.bytes += int64(size(l))
	}
}

func (t traffic) String() string {
	return fmt.Sprintf("%s (%s)", ui.Count(t.messages, "message"), ui.Bytes(t.bytes))
}

func (t *totals) print(out *ui.Printer, origin time.Time) {
	out.Linef("")
	out.Linef("In %s: sent %s, received %s.", ui.Duration(max(t.latest.Sub(origin), 0)), t.sent, t.received)
	if r := t.slowest; r.took > 0 {
		out.Linef("The slowest request, receives aside, was #%d %s: %s, from %.3f ms.", r.number, r.op, ui.Duration(r.took), millis(r.posted, origin))
	}
	if t.pause > 0 {
		out.Linef("The longest gap was %s, before the event at %.3f ms.", ui.Duration(t.pause), millis(t.pauseEnd, origin))
	}
	if t.incomplete {
		out.Linef("%s", ui.Warn("Events are missing, so these figures are incomplete."))
	}
	if t.ended {
		return
	}
	out.Linef("%s", ui.Warn("The trace has no end: the connection is still open, its program died, or the file was cut."))
	if t.incomplete || len(t.open) == 0 {
		return
	}
	const most = 8
	var s sentence
	for _, number := range slices.Sorted(maps.Keys(t.open)) {
		s.addIf(len(s) < most, "#%d %s", number, t.open[number].op)
	}
	s.addIf(len(t.open) > most, "and %d more", len(t.open)-most)
	out.Linef("Not completed: %s.", s)
}
