package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ManualSection is the annotation of a root command that gives the section of
// its manual pages. The default is 1.
const ManualSection = "manual section"

// manualCommand serves "make package". Cobra's own generator would link a
// Markdown and a YAML library into the programs.
func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "__manual DIR DATE",
		Short:  "Write a manual page for each command",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			section := cmp.Or(cmd.Root().Annotations[ManualSection], "1")
			walk(cmd.Root(), func(cmd *cobra.Command) {
				if hasPage(cmd) {
					file := filepath.Join(args[0], pageName(cmd)+"."+section)
					err = errors.Join(err, os.WriteFile(file, []byte(manualPage(cmd, section, args[1])), 0o644))
				}
			})
			return err
		},
	}
}

// hasPage leaves out help and completion, which are cobra's.
func hasPage(cmd *cobra.Command) bool {
	return !cmd.HasParent() || cmd.IsAvailableCommand() && cmd.Name() != "completion" && hasPage(cmd.Parent())
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// manualPage returns a command's help in the language of man(7).
func manualPage(cmd *cobra.Command, section, date string) string {
	cmd.InitDefaultHelpFlag()
	var b strings.Builder
	fmt.Fprintf(&b, ".TH %s %s %s warpcm \"warpcm manual\"\n.nh\n.ad l\n", roff(strings.ToUpper(pageName(cmd))), section, date)
	fmt.Fprintf(&b, ".SH NAME\n%s \\- %s\n", roff(pageName(cmd)), roff(cmd.Short))
	fmt.Fprintf(&b, ".SH SYNOPSIS\n.B %s\n.SH DESCRIPTION\n", roff(cmd.UseLine()))
	for paragraph := range strings.SplitSeq(cmp.Or(cmd.Long, cmd.Short+"."), "\n\n") {
		if strings.Contains(paragraph, "  ") { // a table or a list
			fmt.Fprintf(&b, ".PP\n.nf\n%s\n.fi\n", roff(paragraph))
		} else {
			fmt.Fprintf(&b, ".PP\n%s\n", roff(paragraph))
		}
	}
	heading := ".SH COMMANDS\n"
	for _, sub := range cmd.Commands() {
		if hasPage(sub) {
			fmt.Fprintf(&b, "%s.TP\n.BR %s (%s)\n%s\n", heading, roff(pageName(sub)), section, roff(sub.Short))
			heading = ""
		}
	}
	writeFlags(&b, "OPTIONS", cmd.LocalFlags())
	writeFlags(&b, "GLOBAL OPTIONS", cmd.InheritedFlags())
	if cmd.Example != "" {
		fmt.Fprintf(&b, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:]))
	}
	b.WriteString(".SH SEE ALSO\n.BR cmctl (1),\n.BR warpcmd (8),\nand the manual in\n.IR /usr/share/doc/warpcm .\n")
	return b.String()
}

func writeFlags(b *strings.Builder, title string, flags *pflag.FlagSet) {
	if flags.HasAvailableFlags() {
		fmt.Fprintf(b, ".SH %s\n", title)
	}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		// A set of one flag gives the line of --help: the names, three spaces, and the meaning.
		one := pflag.NewFlagSet("", pflag.ContinueOnError)
		one.AddFlag(f)
		names, meaning, _ := strings.Cut(strings.TrimSpace(one.FlagUsages()), "   ")
		fmt.Fprintf(b, ".TP\n.B %s\n%s\n", roff(names), roff(strings.Join(strings.Fields(meaning), " ")))
	})
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.")

// roff escapes text so that it prints as it is, and can be pasted into a shell.
func roff(s string) string { return roffEscapes.Replace("\n" + s)[1:] }
