package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/internal/input"
)

// Complete gives a program's finished tree of commands what both programs have:
// help, completion and manual pages, switches that take yes and no, and
// suggestions for misspelt flags. root's output must have been set.
func Complete(root *cobra.Command) {
	root.AddCommand(manualCommand())
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	root.SetFlagErrorFunc(explainFlagError)
	// Left to themselves, these two exit 0 after wrong usage.
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, err := root.Find(args)
				if err != nil {
					return err
				}
				return NoSubcommand(topic, rest)
			}
		case "completion":
			cmd.Args, cmd.RunE = NoSubcommand, NeedSubcommand
		}
	}
	walk(root, func(cmd *cobra.Command) {
		for _, flags := range []*pflag.FlagSet{cmd.Flags(), cmd.PersistentFlags()} {
			flags.VisitAll(func(f *pflag.Flag) {
				if _, done := f.Value.(switchValue); !done && f.Value.Type() == "bool" {
					f.Value = switchValue{f.Value}
				}
			})
		}
	})
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// A switchValue is a boolean flag that takes what [input.Bool] does.
type switchValue struct{ pflag.Value }

func (switchValue) IsBoolFlag() bool { return true }

func (v switchValue) Set(s string) error {
	on, err := input.Bool(s)
	if err != nil {
		return err
	}
	return v.Value.Set(strconv.FormatBool(on))
}

// A UsageError is a fault in the command line.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// NoSubcommand refuses a word that is not one of cmd's subcommands.
func NoSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	hint := Stray(cmd, args[0])
	if hint == "" {
		hint = input.DidYouMean("", cmd.SuggestionsFor(args[0]))
	}
	return UsageError{fmt.Errorf("unknown command %q%s", args[0], hint)}
}

// NeedSubcommand is the body of a command that only holds others.
func NeedSubcommand(cmd *cobra.Command, _ []string) error {
	cmd.SetOut(cmd.ErrOrStderr())
	if err := cmd.Help(); err != nil {
		return err
	}
	return UsageError{errors.New("a command is missing")}
}

// Stray returns the end of a message about a word too many, if that is a flag
// without its hyphens, the value of a switch, or the unit of a size or a time.
// Otherwise it returns "".
func Stray(cmd *cobra.Command, word string) string {
	name, _, _ := strings.Cut(strings.TrimLeft(word, "-–—−"), "=") // word processors make dashes of hyphens
	if cmd.Flags().Lookup(name) != nil {
		return input.DidYouMean("--", []string{name})
	}
	var meant []string
	_, notBool := input.Bool(word)
	cmd.Flags().Visit(func(f *pflag.Flag) {
		joined := f.Value.String() + word
		_, notSize := input.Size(joined)
		_, notTime := input.Duration(joined)
		switch kind, isUnit := f.Value.Type(), !strings.ContainsAny(word, "0123456789"); {
		case kind == "bool" && notBool == nil:
			meant = append(meant, f.Name+"="+word)
		case isUnit && (kind == "SIZE" && notSize == nil || kind == "D" && notTime == nil):
			meant = append(meant, f.Name+"="+joined)
		}
	})
	return input.DidYouMean("--", meant)
}

func explainFlagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name := unknown.GetSpecifiedName()
	if letters := unknown.GetSpecifiedShortnames(); letters != "" { // perhaps a long flag with one hyphen
		name, _, _ = strings.Cut(letters, "=")
	}
	var owners []string
	walk(cmd.Root(), func(other *cobra.Command) {
		if other != cmd && other.LocalFlags().Lookup(name) != nil {
			owners = append(owners, strings.TrimPrefix(other.CommandPath(), cmd.Root().Name()+" "))
		}
	})
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	switch {
	case len(owners) == 0 || slices.Contains(names, name):
		return fmt.Errorf("%w%s", err, input.DidYouMean("--", input.Similar(name, names)))
	case cmd.HasAvailableSubCommands() && !cmd.HasParent():
		return fmt.Errorf("%w; it goes after one of these commands: %s", err, strings.Join(owners, ", "))
	}
	return fmt.Errorf("%w; it belongs to %s%s", err, strings.Join(owners, ", "), input.DidYouMean("--", input.Similar(name, names)))
}
