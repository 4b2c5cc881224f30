// Package doctor takes the steps of a connection one at a time, and says what
// each found, what is wrong, and how to mend it.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/internal/input"
	"github.com/warpcm/warpcm/resolver"
)

// A Status is the verdict on a step.
type Status string

// The verdicts.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// A Finding is what one step showed.
type Finding struct {
	Step     cmerr.Phase
	Status   Status
	Elapsed  time.Duration
	Detail   string         // what the step found; empty if it failed
	Problems []Problem      // for a failure, the first is its cause
	Evidence map[string]any // the figures behind the problems, for scripts
	Err      error
}

// A Problem is a fault or a reason for a warning.
type Problem struct {
	Cause  string // a fixed name, for scripts
	Text   string
	Advice string
}

func (f *Finding) warn(p Problem) {
	f.Status, f.Problems = Warn, append(f.Problems, p)
}

// fail makes the problems the step's fault, ahead of its warnings.
func (f *Finding) fail(code cmerr.Code, problems ...Problem) {
	f.Status, f.Detail, f.Problems = Fail, "", append(problems, f.Problems...)
	f.Err = cmerr.New(code, f.Step, "%s", problems[0].Text)
}

func (f *Finding) prove(name string, value any) {
	if f.Evidence == nil {
		f.Evidence = map[string]any{}
	}
	f.Evidence[name] = value
}

// slow is more than any step takes on a healthy local network, and less than
// the first retransmission of a SYN.
const slow = 250 * time.Millisecond

// A Doctor examines the way to one target.
type Doctor struct {
	Target  input.Endpoint // without a port, it stops after the neighbour
	Params  cm.Params
	From    netip.AddrPort // Params.LocalAddr, parsed
	Timeout time.Duration  // for each step
	Patient bool           // ask a silent next hop until Timeout, not only as long as TCP would
	Report  func(Finding)
	Dialed  func(*cm.Conn) // is told of a connection as soon as it is made

	// Open returns the manager to use, and the daemon behind it, if any. With
	// Embedded, no daemon is expected and there is no step for it.
	Open     func(context.Context) (*cm.Manager, *Daemon, error)
	Embedded bool

	manager      *cm.Manager
	kernel       *resolver.Resolver // shows the route apart from the neighbour
	capabilities resolver.Capabilities
	holder       string // who has the capabilities
}

// A Daemon describes a running warpcmd.
type Daemon struct {
	Socket       string
	Capabilities resolver.Capabilities
}

// Run reports each step until one fails. It returns false after a failure that
// it has reported, and an error if it could not go on.
func (d *Doctor) Run(ctx context.Context) (healthy bool, err error) {
	if d.kernel, err = resolver.New(resolver.Config{NoCache: true}); err != nil {
		return false, err
	}
	defer d.kernel.Close()

	f := d.take(ctx, cmerr.PhaseDaemon, d.daemon)
	if f.Err == nil {
		defer d.manager.Close()
		if !d.Embedded {
			d.report(f)
		}
		f = d.host(ctx)
	}
	if f.Err == nil && ctx.Err() != nil {
		return false, cmerr.Wrap(ctx.Err(), "", "the examination was not finished")
	} else if f.Err == nil {
		return true, nil
	} else if errors.Is(f.Err, cmerr.Canceled) {
		return false, f.Err
	}
	d.report(f)
	return false, nil
}

// host examines the target's addresses, going on to the next when a connect
// would. It returns the failure, not yet reported, or the zero Finding.
func (d *Doctor) host(ctx context.Context) Finding {
	if ip, numeric := d.Target.IP(); numeric {
		return d.address(ctx, ip)
	}
	var ips []netip.Addr
	f := d.take(ctx, cmerr.PhaseName, func(ctx context.Context, f *Finding) {
		ips, f.Err = cm.LookupHost(ctx, d.Target.Host)
		ips = input.Reachable(ips, d.From.Addr())
		f.Detail = fmt.Sprintf("%s is %s", d.Target.Host, ui.List(ips))
		if len(ips) > 0 && LoopbackName(d.Target.Host, ips[0]) {
			f.warn(loopbackName(d.Target.Host, ips[0]))
		}
	})
	if f.Err != nil {
		return f
	}
	d.report(f)
	for _, ip := range ips[:len(ips)-1] {
		f = d.address(ctx, ip)
		if f.Err == nil || ctx.Err() != nil || f.Step == cmerr.PhaseHandshake || f.Step == cmerr.PhaseNop || f.Step == cmerr.PhaseData {
			return f
		}
		f.Status, f.Detail = Warn, fmt.Sprintf("%v fails, so a connect goes on to the next address", ip)
		d.report(f)
	}
	return d.address(ctx, ips[len(ips)-1])
}

// address is [Doctor.host] for one address.
func (d *Doctor) address(ctx context.Context, ip netip.Addr) Finding {
	e := &exam{Doctor: d, ip: ip, query: resolver.Query{
		Source: d.From.Addr(), SourcePort: d.From.Port(), Device: d.Params.Device, DestinationPort: d.Target.Port,
	}}
	f := d.take(ctx, cmerr.PhaseRoute, e.route)
	if f.Err == nil {
		d.report(f)
		f = d.take(ctx, cmerr.PhaseNeighbor, e.neighbor)
	}
	if f.Err != nil {
		return f
	}
	if d.report(f); !d.Target.HasPort {
		return Finding{}
	}
	return e.connect(ctx)
}

// take runs and times one step.
func (d *Doctor) take(ctx context.Context, step cmerr.Phase, run func(context.Context, *Finding)) Finding {
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	f, start := Finding{Step: step, Status: OK}, time.Now()
	run(ctx, &f)
	if f.Elapsed == 0 {
		f.Elapsed = time.Since(start)
	}
	if f.Err != nil {
		f.Status, f.Detail = Fail, ""
		if len(f.Problems) == 0 {
			f.Problems = []Problem{explain(f.Err)}
		}
	}
	return f
}

func (d *Doctor) report(f Finding) {
	if f.Err == nil && f.Elapsed > slow && f.Step != cmerr.PhaseData { // which takes as long as it measures
		f.warn(Problem{"slow", "this step is slow: it took " + ui.Duration(f.Elapsed), slowAdvice[f.Step]})
	}
	d.Report(f)
}

func (d *Doctor) daemon(ctx context.Context, f *Finding) {
	var daemon *Daemon
	if d.manager, daemon, f.Err = d.Open(ctx); daemon != nil {
		f.Detail = "warpcmd answers at " + daemon.Socket
		d.capabilities, d.holder = daemon.Capabilities, "warpcmd"
	} else {
		f.Detail = "warpcmd is not running, so cmctl does the work itself"
		d.capabilities, d.holder = d.kernel.Capabilities(), "cmctl"
	}
}
