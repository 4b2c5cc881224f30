package main

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// read returns the options that the arguments and the environment give.
func read(t *testing.T, args ...string) string {
	var o options
	cmd := &cobra.Command{}
	o.define(cmd.Flags())
	cmd.SetOut(io.Discard)
	cli.Complete(cmd)
	labtest.Check(t, cmd.ParseFlags(args))
	labtest.Check(t, cli.ApplyEnvironment(cmd.Flags()))
	return fmt.Sprintf("%+v", o)
}

func TestASpellingMeansWhatTheCleanOneDoes(t *testing.T) {
	defaults := read(t)
	for _, tt := range []struct{ flag, typed, clean string }{
		{"max-hosted-memory", "2GB", "2147483648"},
		{"max-hosted-memory", "1.5G", "1536M"},
		{"max-hosted-memory", "512 MiB", "512M"},
		{"stop-timeout", "30", "30s"},
		{"stop-timeout", "0", "0s"},
		{"metrics", "9175", "127.0.0.1:9175"},
		{"log-level", "DEBUG", "debug"},
		{"log-format", "JSON\r", "json"},
		{"no-cache", "yes", "true"},
		{"max-calls", "10,000", "10000"},
		{"socket", "unix:///run/a.sock", "/run/a.sock"},
		{"group", ` "rdma" `, "rdma"},
	} {
		t.Run(tt.flag, func(t *testing.T) {
			want := read(t, "--"+tt.flag+"="+tt.clean)
			asFlag := read(t, "--"+tt.flag+"="+tt.typed)
			t.Setenv("WARPCM_"+strings.ToUpper(strings.ReplaceAll(tt.flag, "-", "_")), tt.typed)
			if asVariable := read(t); want == defaults || asFlag != want || asVariable != want {
				t.Errorf("%q gives\n%s as a flag, and\n%s as a variable; want\n%s", tt.typed, asFlag, asVariable, want)
			}
		})
	}
}

func TestAMisspeltVariableIsNamedAndStopsNothing(t *testing.T) {
	t.Parallel()
	env := []string{"WARPCM_MAX_LISTENER=5", "WARPCM_LOG_LEVEL=error", "WARPCM_IWARP=1", "WARPCM_TRACE_KEYS=0"}
	p := labtest.Self(t).Start(command(env, "--socket", filepath.Join(labtest.TempDir(t), "no", "such", "dir")))
	p.Exit()
	lines := strings.Split(p.Stderr(), "\n")
	if len(lines) != 3 || !strings.Contains(lines[0], "WARPCM_MAX_LISTENER; did you mean WARPCM_MAX_LISTENERS?") || !strings.Contains(lines[1], "cannot listen") {
		t.Errorf("the log is %q", lines)
	}
}

func TestTheLogHasNoControlCharacters(t *testing.T) {
	for _, format := range []string{"text", "json"} {
		for _, char := range []string{"\x1b", "\x7f", "\u009b", "\u202e", "\n"} {
			var b strings.Builder
			(&options{logFormat: format, logLevel: "info"}).logger(&b).Info("a"+char, "port", "b"+char)
			if line, ok := strings.CutSuffix(b.String(), "\n"); !ok || strings.Contains(line, char) {
				t.Errorf("%s: %q", format, &b)
			}
		}
	}
}
