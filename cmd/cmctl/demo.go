package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/demo"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

func (a *app) demoCommand() *cobra.Command {
	var loopback bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run the whole job on this machine, step by step",
		Long: `Run the whole job on this machine, step by step, with timings.

The demo makes two hosts out of network namespaces, joins them with a virtual
cable and starts a daemon on each. It needs no root, sends nothing to the real
network and leaves nothing behind. Where namespaces are not allowed it runs on
loopback, and says so.`,
		Example: "  cmctl demo",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := demo.Run(cmd.Context(), demo.Config{Loopback: loopback, Timeout: a.timeout, Scene: a.printScene, Step: a.printDemoStep})
			if err == nil {
				a.out.Linef("\n%s Next, between two of your own hosts:", ui.Good("All of it worked."))
				a.out.Linef("  cmctl listen :7174 --echo\n  cmctl connect HOST:7174 --send hello --recv 1")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&loopback, "loopback", false, "run on loopback, without namespaces")
	cmd.AddCommand(&cobra.Command{
		Use:    demo.RoleCommand + " NAME ARG...",
		Short:  "Be one of the demo's processes",
		Hidden: true,
		Args:   arguments(4, 4, "the four words that the demo gives it"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return demo.Play(cmd.Context(), args, os.Stdin, os.Stdout)
		},
	})
	return cmd
}

func (a *app) printScene(s demo.Scene) {
	a.out.Object(struct {
		event
		Network string `json:"network"`
		Detail  string `json:"detail"`
	}{event{Event: "demo"}, s.Network, s.Detail})
	for _, line := range a.out.Fit(s.Detail, 0) {
		a.out.Linef("%s", line)
	}
	a.out.Linef("")
}

func (a *app) printDemoStep(s demo.Step) {
	a.out.Object(struct {
		stepObject
		Name string `json:"name"`
	}{stepObject{Step: s.Phase, Status: doctor.OK, Elapsed: ui.Micros(s.Elapsed), Detail: s.Detail}, s.Name})
	a.printStep(doctor.OK, s.Name, s.Elapsed, s.Detail)
}
