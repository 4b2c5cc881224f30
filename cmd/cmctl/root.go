package main

import (
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cmd/internal/cli"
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
		Args:          noSubcommand,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			parsed(asJSON)
			if a.socket = strings.TrimSpace(a.socket); a.socket == "" && cmd.Flags().Changed("socket") {
				return usagef("--socket needs a path")
			}
			if a.embedded && a.socket != "" {
				return usagef("--embedded and --socket exclude each other: one uses no daemon and the other names one")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if showVersion {
				a.printVersion()
				return nil
			}
			return needSubcommand(cmd, args)
		},
	}
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", ".FlagUsagesWrapped 80"))
	root.Flags().BoolVar(&showVersion, "version", false, "print the version")
	flags := root.PersistentFlags()
	flags.StringVar(&a.socket, "socket", "", "use the daemon at `PATH`, and fail if it is not there (also $WARPCM_SOCKET)")
	flags.BoolVar(&a.embedded, "embedded", false, "do everything in this process, with no daemon")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object a line")
	flags.Var(cli.Duration(&a.timeout, defaultTimeout), "timeout", "limit for resolving, connecting and each awaited message")

	addGroup(root, "Start here:", a.demoCommand(), a.doctorCommand())
	addGroup(root, "C programs:", a.runCommand())
	addGroup(root, "Connections:", a.listenCommand(), a.connectCommand(), a.pipeCommand(), a.rpingCommand(), a.benchCommand())
	addGroup(root, "Addresses:", a.resolveCommand(), a.portsCommand(), a.neighCommand())
	addGroup(root, "The daemon:", a.connsCommand(), a.watchCommand())
	return root
}

// addBuiltins adds cobra's help and completion, which left to themselves exit 0
// after wrong usage. root's output must have been set.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, err := root.Find(args)
				if err != nil {
					return err
				}
				return noSubcommand(topic, rest)
			}
		case "completion":
			cmd.Args, cmd.RunE = noSubcommand, needSubcommand
		}
	}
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

// noSubcommand refuses a word that is not one of cmd's subcommands.
func noSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usagef("unknown command %q", args[0])
}

// needSubcommand is the body of a command that only holds others.
func needSubcommand(cmd *cobra.Command, _ []string) error {
	cmd.SetOut(cmd.ErrOrStderr())
	if err := cmd.Help(); err != nil {
		return err
	}
	return usagef("a command is missing")
}

// arguments accepts from least to most arguments; what describes them.
func arguments(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		name := strings.TrimPrefix(cmd.CommandPath(), "cmctl ")
		switch {
		case len(args) < least:
			return usagef("%s needs %s", name, what)
		case len(args) > most:
			return usagef("%s takes %s, so %q is one word too many", name, what, args[most])
		}
		return nil
	}
}

var noArguments = arguments(0, 0, "no arguments")

func (a *app) printVersion() {
	platform := fmt.Sprintf("%s/%s", runtime.GOOS, runtime.GOARCH)
	a.out.Object(map[string]string{"version": version.String(), "go": runtime.Version(), "platform": platform})
	a.out.Linef("cmctl %s (%s, %s)", version.String(), runtime.Version(), platform)
}
