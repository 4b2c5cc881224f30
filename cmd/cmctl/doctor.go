package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/internal/input"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor HOST[:PORT]",
		Short: "Find out why a connection fails or is slow",
		Long: `Take the steps of a connection one at a time: daemon, name, route and port,
neighbour, TCP, the MPA handshake and the nop. Then try the path for loss, for
large packets and for its rate. Stop at the first fault, and say how to mend it.
Warnings alone exit 0.

With a PORT it makes one real connection and closes it. A server that takes only
one connection, such as rping without -P, will spend it on the doctor. The
server's program gets no message. Without a PORT it stops after the neighbour.

It needs no privilege. With CAP_NET_RAW it also asks the link and watches the
packets; without, it says where it cannot be sure.`,
		Example: `  cmctl doctor node2:7174
  cmctl doctor 192.0.2.2 --dev eth1`,
		Args: arguments(1, 1, "one host, such as node2 or node2:7174"),
	}
	flags := addConnFlags(cmd).withPrivateData(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target, err := input.Host(args[0])
		if err == nil && target.HasPort {
			target, err = input.Remote(args[0])
		}
		if err != nil {
			return usage(err)
		}
		a.warnIfAmbiguous(args[0])
		params, err := flags.active()
		if err != nil {
			return err
		}
		return a.examine(cmd.Context(), &doctor.Doctor{Target: target, Params: params, From: flags.from, Patient: cmd.Flags().Changed("timeout")})
	}
	return cmd
}

func (a *app) examine(ctx context.Context, d *doctor.Doctor) error {
	var warnings int
	var last doctor.Finding
	d.Timeout, d.Embedded, d.Open, d.Dialed = a.timeout, a.embedded, a.openForDoctor, process.addConn
	d.Report = func(f doctor.Finding) {
		a.printFinding(f)
		a.out.Progress("%s", ui.Dim("      trying the next step..."))
		warnings, last = warnings+len(f.Problems), f
	}
	healthy, err := d.Run(ctx)
	if err != nil {
		return err
	} else if !healthy {
		a.out.Linef("\n%s", ui.Bad("The fault is in the "+string(last.Step)+" step."))
		return reported(last.Err)
	}
	verdict := "Connections to " + d.Target.String() + " work"
	if !d.Target.HasPort {
		verdict = "The way to " + d.Target.Host + " is clear up to the next hop"
	}
	if last.Step == cmerr.PhaseData && last.Status == doctor.Warn {
		verdict = "Connections to " + d.Target.String() + " can be made, but the path is poor"
	}
	if warnings > 0 {
		a.out.Linef("\n%s", ui.Warn(verdict+", with "+ui.Count(warnings, "warning")+"."))
	} else {
		a.out.Linef("\n%s", ui.Good(verdict+"."))
	}
	if !d.Target.HasPort {
		d.Target.Port = 7174
		a.out.Linef("Give a port, as in %v, to try TCP, the handshake and the path too.", d.Target)
	}
	return nil
}

func (a *app) openForDoctor(ctx context.Context) (*cm.Manager, *doctor.Daemon, error) {
	var running *doctor.Daemon
	if !a.embedded {
		admin, err := daemon(ctx, a, client.OpenAdmin)
		if err == nil {
			defer admin.Close()
			var status client.Status
			status, err = admin.Status(ctx)
			running = &doctor.Daemon{Socket: admin.Socket(), Capabilities: status.Capabilities}
		}
		if err != nil && !errors.Is(err, cmerr.NoDaemon) {
			return nil, nil, err
		}
	}
	m, err := a.open(ctx)
	process.addManager(m)
	return m, running, err
}

func (a *app) printFinding(f doctor.Finding) {
	o := stepObject{Step: f.Step, Status: f.Status, Elapsed: ui.Micros(f.Elapsed), Error: describe(f.Err)}
	var details, advice []string
	if f.Detail != "" {
		details = append(details, f.Detail)
	}
	for _, p := range f.Problems {
		details, advice, o.Causes = append(details, plainly(errors.New(p.Text))), append(advice, p.Advice), append(o.Causes, p.Cause)
	}
	if f.Err != nil && a.hint != "" { // a script does not see the warning
		advice = append(advice, a.hint+".")
	}
	o.Detail, o.Advice = strings.Join(details, "; "), strings.Join(advice, " ")
	a.out.Object(struct {
		stepObject
		Evidence map[string]any `json:"evidence,omitempty"`
	}{o, f.Evidence})

	first := len(details) - len(f.Problems)
	for i, p := range f.Problems {
		details[first+i] += " [" + p.Cause + "]" // the name to look up in the manual
	}
	a.printStep(f.Status, string(f.Step), f.Elapsed, details[0])
	for i, p := range f.Problems {
		if first+i > 0 {
			a.printIndented(ui.Warn, details[first+i])
		}
		a.printIndented(ui.Bold, p.Advice)
	}
}
