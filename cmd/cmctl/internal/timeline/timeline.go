// Package timeline draws the trace of one connection for a person to read. It trusts
// nothing in the file, and its memory does not grow with the file's length.
package timeline

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/internal/trace"
)

// Options say how much to draw.
type Options struct {
	Summary  bool // leave out the work requests and messages
	Unfolded bool // give each event a row of its own
}

// longPause is the least time between two rows that is marked, and that keeps them from being folded.
const longPause = 100 * time.Millisecond

// A drawing is a timeline under way.
type drawing struct {
	Options
	out    *ui.Printer
	name   string
	totals totals

	origin, previous time.Time // of the first event, and of the latest row
	held             *row      // which the next event may be folded into
}

// A row is one event, or several in a row that are alike.
type row struct {
	trace.Line
	count int
	until time.Time     // of the last of them
	last  uint64        // its request
	took  time.Duration // from the post to the completion, or 0
}

// Draw prints the trace in r, which is called name: as a timeline or, for JSON output, as
// its events. What is malformed is left out and noted. It fails if there is no event at all.
func Draw(out *ui.Printer, name string, r io.Reader, o Options) error {
	d, in := &drawing{Options: o, out: out, name: name}, newReader(r)
	l, err := in.next()
	if errors.Is(err, io.EOF) {
		return errNoTrace
	} else if err != nil {
		return err
	}
	d.begin(l)
	for ; err == nil; l, err = in.next() {
		d.add(l)
	}
	d.release()
	d.totals.print(out, d.origin)
	if in.skipped > 0 {
		out.Notef("%s %s: skipped %s that held no event, the first at line %d", ui.Warn("cmctl:"), name, ui.Count(in.skipped, "line"), in.firstSkipped)
	}
	if in.cut {
		out.Notef("%s %s: the last line is cut short", ui.Warn("cmctl:"), name)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (d *drawing) begin(first *trace.Line) {
	d.origin, d.previous = first.Time, first.Time
	d.out.Linef("%s", ui.Bold(d.name))
	if first.Process != nil {
		d.out.Linef("%s", describeProcess(first.Process))
	}
	d.out.Linef("began %s", first.Time.Local().Format("2006-01-02 15:04:05.000000 MST"))
	d.out.Linef("")
	d.out.Linef("%s", ui.Dim(fmt.Sprintf("%11s %9s  %-11s  %s", "TIME (ms)", "GAP", "EVENT", "DETAIL")))
}

func (d *drawing) add(l *trace.Line) {
	took := d.totals.add(l)
	switch l.Event {
	case trace.Post, trace.Sent, trace.Received, trace.Completion, trace.Stalled:
		if d.Summary && l.Error == nil {
			return
		}
	default:
	}
	d.out.Object(struct {
		File string `json:"file"`
		*trace.Line
	}{d.name, l})
	if l.Event == trace.Start && l.Time.Equal(d.origin) || !d.Unfolded && d.held.fold(l) {
		return
	}
	d.release()
	d.held = &row{Line: *l, count: 1, until: l.Time, last: l.Request, took: took}
}

// fold adds l to the row, if it is more of the same message or a repetition.
func (r *row) fold(l *trace.Line) bool {
	if r == nil || l.Event != r.Event || l.Op != r.Op || l.Time.Sub(r.until) >= longPause {
		return false
	}
	switch l.Event {
	case trace.Sent, trace.Received:
		if !r.More {
			return false
		}
		r.Bytes, r.Segments, r.More = new(size(&r.Line)+size(l)), r.Segments+l.Segments, l.More
	case trace.Post:
		if size(l) != size(&r.Line) || l.Unsignaled != r.Unsignaled || l.Request != r.last+1 || l.Key != nil || l.Data != "" {
			return false
		}
		r.count++
	case trace.Completion:
		if !l.Flushed || !r.Flushed || l.Error != nil {
			return false
		}
		r.count++
	default:
		return false
	}
	r.until, r.last = l.Time, l.Request
	return true
}

// release prints the row that was held back.
func (d *drawing) release() {
	r := d.held
	if r == nil {
		return
	}
	gap := ui.Dim("")
	if since := r.Time.Sub(d.previous); since >= longPause {
		gap = ui.Warn(ui.Duration(since))
	} else if since > 0 {
		gap = ui.Dim(ui.Duration(since))
	}
	event, detail := r.describe()
	format := "%11.3f %9s  %-11s  %s"
	if detail == "" {
		format = "%11.3f %9s  %s%s"
	}
	d.out.Linef(format, millis(r.Time, d.origin), gap, event, detail)
	d.previous, d.held = r.until, nil
}

// millis returns t as the first column shows it.
func millis(t, origin time.Time) float64 { return float64(t.Sub(origin)) / float64(time.Millisecond) }

func size(l *trace.Line) int {
	if l.Bytes == nil {
		return 0
	}
	return *l.Bytes
}
