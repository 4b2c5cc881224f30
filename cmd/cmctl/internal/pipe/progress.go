package pipe

import (
	"time"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

const progressInterval = 250 * time.Millisecond

// Totals tell how much a pipe has carried.
type Totals struct {
	Sent, Received int64 // bytes
	Elapsed        time.Duration
}

// A progress shows the totals on a terminal.
type progress struct {
	printer        *ui.Printer
	sent, received *direction
	start          time.Time
	last           Totals // at the previous call of show
}

func (p *progress) totals() Totals {
	return Totals{p.sent.bytes.Load(), p.received.bytes.Load(), time.Since(p.start)}
}

// wanted reports whether there is a transfer to show. Where the stream itself is typed or
// printed on the terminal, a status line would erase some of it.
func (p *progress) wanted(t Totals) bool {
	chat := p.sent.terminal && t.Sent > 0 || p.received.terminal && t.Received > 0
	return p.printer.ShowsProgress() && t.Sent+t.Received > 0 && !chat
}

func (p *progress) show() {
	now := p.totals()
	if p.wanted(now) {
		p.printer.Progress("sent %s, received %s, %s", ui.Bytes(now.Sent), ui.Bytes(now.Received), rate(p.last, now))
	}
	p.last = now
}

// finish replaces the status line with a summary.
func (p *progress) finish() Totals {
	t := p.totals()
	if p.wanted(t) {
		p.printer.Linef("sent %s, received %s in %s, %s", ui.Bytes(t.Sent), ui.Bytes(t.Received), ui.Duration(t.Elapsed), rate(Totals{}, t))
	}
	return t
}

func rate(from, to Totals) string {
	return ui.Rate(float64(to.Sent+to.Received-from.Sent-from.Received)/(to.Elapsed-from.Elapsed).Seconds(), "B/s")
}
