package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

// confirmNop waits for the peer to show that it has had the nop. It reports whether
// the peer is fit for the data step.
func (e *exam) confirmNop(ctx context.Context, p *prober, f *Finding) bool {
	info := p.conn.Info()
	if info.Nop == cm.NopNone {
		return true
	}
	before := readCounters()
	r, err := p.exchange(ctx, batch{})
	acknowledged := err == nil && p.tcp != nil
	if err == nil && p.reads > 0 {
		r, err = p.exchange(ctx, p.small())
	}
	lost := func(code cmerr.Code, why string) {
		f.fail(code, Problem{"nop_lost", fmt.Sprintf("the handshake passed, but the %v nop never arrived at %v: %s", info.Nop, info.Remote, why),
			"A firewall or proxy lets the first packets through and stops those that follow. Look for rules that inspect or count packets " +
				"('nft list ruleset') at both ends and between them. The server gives up on such connections."})
	}
	switch end := p.endError(err); {
	case errors.Is(err, errUnacknowledged) && !acknowledged:
		lost(cmerr.Timeout, "TCP sent it again and again, and got no acknowledgement")
		if readCounters().since(before)[retransmitsRefused] > 0 {
			f.Problems = append(f.Problems, localFirewall("this host's own firewall or queue refuses those packets"))
		}
	case errors.Is(end, cmerr.Reset) && !acknowledged:
		lost(cmerr.Reset, "the connection was reset before it was acknowledged")
	case errors.Is(end, cmerr.Terminated):
		f.fail(cmerr.Terminated, explain(end))
	case errors.Is(err, errUnanswered):
		f.warn(Problem{"nop_lost", "the nop was sent, but the peer's RDMA layer shows no sign of it: it does not answer a zero-length Read",
			"The server is stuck, or a proxy between the hosts takes the bytes and does not pass them on. See the server's log."})
		return false
	case errors.Is(err, errUnacknowledged), errors.Is(err, errGap):
		p.failure = &stall{err, r}
	}
	return true
}

// endError returns why the connection ended, if that is why an exchange failed.
func (p *prober) endError(err error) error {
	if !errors.Is(err, errEnded) {
		return nil
	}
	select { // the kernel forgets a connection a moment before the engine hears of it
	case <-p.conn.Done():
	case <-time.After(p.patience):
	}
	return p.conn.Err()
}

// A stall is an exchange that failed.
type stall struct {
	err error
	round
}

// try is exchange for the data step, which goes no further after a failure.
func (p *prober) try(ctx context.Context, b batch) (round, bool) {
	if p.failure != nil {
		return round{}, false
	}
	r, err := p.exchange(ctx, b)
	if err != nil {
		p.failure = &stall{err, r}
	}
	return r, err == nil
}

// A dataExam is the data step. Its small packets come first, because they fill no
// queue: what they lose is the path's doing. Large ones come next, while TCP can
// still tell which size it is that never arrives, and the rate last.
type dataExam struct {
	*exam
	*prober
	f     *Finding
	notes []string
	echo  pinger // nil if the peer cannot be pinged
	sizes sizes
}

// data looks for what lets a connection be made, and then slows or stops it.
func (e *exam) data(ctx context.Context, p *prober) Finding {
	f := Finding{Step: cmerr.PhaseData, Status: OK, Detail: "not measured: this system does not give TCP's figures"}
	if p.tcp == nil && p.conn.Err() == nil {
		return f
	}
	start := time.Now()
	d := &dataExam{exam: e, prober: p, f: &f}
	d.checkLoss(ctx)
	if p.failure == nil {
		if d.echo = e.openPinger(ctx); d.echo != nil {
			defer d.echo.close()
		}
		d.checkSizes(ctx)
	}
	if f.Err == nil && !p.lossy { // loss slows any link
		d.checkRate(ctx)
	}
	if f.Err == nil && p.failure != nil {
		d.explainStall()
	}
	if f.Elapsed, f.Detail = time.Since(start), ""; f.Err == nil {
		f.Detail = strings.Join(d.notes, "; ")
	}
	return f
}

func (d *dataExam) note(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

// checkLoss counts the losses among small packets that go one at a time.
func (d *dataExam) checkLoss(ctx context.Context) {
	const rounds, leastLosses, enoughTimeouts = 256, 3, 12
	var done, sent, lostOut, lostBack, timeouts int
	b, start := d.small(), time.Now()
	for ; done < rounds && timeouts < enoughTimeouts; done++ {
		if suspect := lostOut+lostBack > 0 && !d.lossy; time.Since(start) > d.Timeout/2 || time.Since(start) > d.Timeout/5 && !suspect {
			break
		}
		r, ok := d.try(ctx, b)
		if !ok {
			break
		}
		sent, lostOut = sent+r.after.sent-r.before.sent, lostOut+r.lostOut()
		// If a packet timed out although it had arrived, the answer was lost.
		timedOut := r.overdue || r.took > lateACK && r.after.resent > r.before.resent
		if timedOut {
			timeouts++
		}
		if timedOut && r.lostOut() == 0 || r.after.outOfOrder > r.before.outOfOrder {
			lostBack++
		}
		d.lossy = lostOut+lostBack >= leastLosses
		// Chasing saves the timeouts, and so gives more samples, but it can hide a lost answer.
		b.chase = d.reads > 1 && d.lossy && lostBack == 0
	}
	if done == 0 {
		return
	}
	out, back := 100*float64(lostOut)/float64(max(sent, 1)), 100*float64(lostBack)/float64(done)
	switch {
	case d.lossy:
		d.f.warn(Problem{"packet_loss",
			fmt.Sprintf("the path loses about %.0f%% of packets: %d of %d on the way there, and %d of %d on the way back", max(out, back), lostOut, sent, lostBack, done),
			fmt.Sprintf("Each loss can stall a connection for 200 ms. Look for errors and drops at both ends ('ip -s link', 'tc -s qdisc'); 'mtr %v' shows the hop where the loss begins.", d.ip)})
		d.f.prove("loss_percent", max(out, back))
	case lostOut+lostBack > 0:
		d.note("%s lost in %s", ui.Count(lostOut+lostBack, "packet"), ui.Count(done, "round trip"))
	default:
		d.note("no loss in %s", ui.Count(done, "round trip"))
	}
}

// explainStall accounts for a failed exchange that no check has explained.
func (d *dataExam) explainStall() {
	err := d.failure.err
	switch end := d.endError(err); {
	case errors.Is(end, cmerr.Terminated):
		d.f.warn(Problem{"probe_refused", fmt.Sprintf("the path was not measured in full, since the peer refused a zero-length Write or Read: %v", end),
			"Programs that send none are not affected. 'cmctl bench' measures the path with real data."})
	case errors.Is(err, errEnded):
		d.note("the peer ended the connection before the path was measured in full")
	case errors.Is(err, errOutOfTime), d.lossy:
		d.note("the time ran out before the path was measured in full")
	case errors.Is(err, errUnanswered):
		d.f.warn(Problem{"data_stalled", err.Error(), "The server is stopped or busy, or has sent a message that does not arrive. 'cmctl conns show' there says what it waits for."})
	default:
		d.f.fail(cmerr.Timeout, Problem{"data_stalled", "the connection was made, and then packets stopped getting through: " + err.Error(),
			"Look for a firewall or NAT that forgets connections or limits them by packets or bytes, for a link that flaps, and for a second host with the peer's address."})
	}
}
