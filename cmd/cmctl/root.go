package main

import (
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
	"github.com/warpcm/warpcm/internal/version"
)

const defaultTimeout = 10 * time.Second

func init() { cobra.EnableCommandSorting = false } // help lists the commands in the order of use

// rootCommand builds the tree of commands. parsed is called once the flags are
// known, before any command runs.
func (a *app) rootCommand(parsed func(asJSON bool)) *cobra.Command {
	var asJSON, showVersion bool
	root := &cobra.Command{
		Use:   "cmctl",
		Short: "Make, measure and diagnose RDMA connections",
		Long: `cmctl makes RDMA (iWARP) connections over any network port, measures them, and
finds out why they fail. It needs no RDMA card, kernel module or root.

It works through warpcmd if that is running, and on its own otherwise.
The exit status is 0 for success, 1 for a failure and 2 for wrong usage.`,
		Example: `  cmctl demo                                    # see it all work, right here
  cmctl listen :7174 --echo                     # on one host
  cmctl connect node2:7174 --send hi --recv 1   # on another
  cmctl doctor node2:7174                       # if that fails`,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cli.NoSubcommand,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			parsed(asJSON)
			if !cmd.HasParent() || cmd.Hidden { // --version and the shell's completion use no setting
				return nil
			}
			for _, warning := range cli.MisspeltVariables() {
				a.warn(warning)
			}
			for _, filter := range []string{"local", "remote"} {
				if f := cmd.Flags().Lookup(filter); f != nil && f.Changed {
					a.warnIfAmbiguous(f.Value.String())
				}
			}
			return a.checkSocket(cmd.Flags().Changed("socket"))
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if showVersion {
				a.printVersion()
				return nil
			}
			return cli.NeedSubcommand(cmd, args)
		},
	}
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", ".FlagUsagesWrapped 80"))
	root.Flags().BoolVar(&showVersion, "version", false, "print the version")
	flags := root.PersistentFlags()
	flags.Var(cli.Socket(&a.socket), "socket", "use the daemon at `PATH`, and fail if it is not there (also $WARPCM_SOCKET)")
	flags.BoolVar(&a.embedded, "embedded", false, "do everything in this process, with no daemon")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object a line")
	flags.Var(cli.Duration(&a.timeout, defaultTimeout), "timeout", "limit for resolving, connecting and each awaited message")

	addGroup(root, "Start here:", a.demoCommand(), a.doctorCommand())
	addGroup(root, "C programs:", a.runCommand())
	addGroup(root, "Connections:", a.listenCommand(), a.connectCommand(), a.pipeCommand(), a.rpingCommand(), a.benchCommand(), a.traceCommand())
	addGroup(root, "Addresses:", a.resolveCommand(), a.portsCommand(), a.neighCommand())
	addGroup(root, "The daemon:", a.statusCommand(), a.connsCommand(), a.topCommand(), a.regionsCommand(), a.watchCommand())
	return root
}

// checkSocket checks what names the daemon. given tells whether --socket does.
func (a *app) checkSocket(given bool) error {
	switch {
	case given && a.socket == "":
		return usagef("--socket needs a path, such as /run/warpcm/warpcm.sock")
	case given && a.embedded:
		return usagef("--embedded and --socket exclude each other: one uses no daemon and the other names one")
	case !given && !a.embedded:
		_, err := variable(socketEnv, input.Socket)
		return err
	}
	return nil
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
		prepare(cmd)
	}
}

// prepare gives a command and those below it what all of them have.
func prepare(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions // no argument is a file
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error { return failure(run(cmd, args)) }
	}
	for _, sub := range cmd.Commands() {
		prepare(sub)
	}
}

// arguments accepts from least to most arguments; what describes them.
func arguments(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		name := strings.TrimPrefix(cmd.CommandPath(), "cmctl ")
		switch {
		case len(args) < least:
			return usagef("%s needs %s", name, what)
		case len(args) > most:
			return usagef("%s takes %s, so %q is one word too many%s", name, what, args[most], strayHint(cmd, args, most))
		}
		return nil
	}
}

// strayHint returns the end of a message about args[i], which is one too many.
func strayHint(cmd *cobra.Command, args []string, i int) string {
	if i == 1 && (strings.Contains(cmd.Use, "ADDR") || strings.Contains(cmd.Use, "PORT")) {
		host, hostErr := input.Any(args[0])
		port, portErr := input.Port(args[1])
		if hostErr == nil && portErr == nil && !host.HasPort {
			host.Port = port
			return "; write it as in " + host.String()
		}
	}
	return cli.Stray(cmd, args[i])
}

var noArguments = arguments(0, 0, "no arguments")

func (a *app) printVersion() {
	platform := fmt.Sprintf("%s/%s", runtime.GOOS, runtime.GOARCH)
	a.out.Object(map[string]string{"version": version.String(), "go": runtime.Version(), "platform": platform})
	a.out.Linef("cmctl %s (%s, %s)", version.String(), runtime.Version(), platform)
}
