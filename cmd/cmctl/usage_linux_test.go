package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// inProcess runs a command line, split at "|", that needs no network.
func inProcess(t *testing.T, line string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(t.Context(), strings.Split(line, "|"), &out, &errs)
	return status, out.String(), errs.String()
}

func TestWrongUsage(t *testing.T) {
	for line, cause := range map[string]string{
		"conect":                         "did you mean connect",
		"help|conect":                    "did you mean connect",
		"completion|tcsh":                `unknown command "tcsh"`,
		"bench":                          "a command is missing",
		"bench|latency|h:1":              `unknown command "latency"`,
		"neigh|flsh":                     "did you mean flush",
		"neigh|flush|node2":              "not an IP address",
		"conns|close|x":                  "not an ID",
		"conns|close":                    "needs one ID",
		"ports|eth0":                     "one word too many",
		"ports|--nope":                   "unknown flag: --nope",
		"ports|--socket|/x":              "exclude each other",
		"ports|--socket=":                "--socket needs a path",
		"ports|--timeout|0":              "a time above zero",
		"ports|--timeout|soon":           "a time above zero",
		"resolve|192.0.2.1|192.0.2.256":  "not a valid IP address",
		"resolve|h|--mark|-1":            "32-bit number",
		"connect":                        "needs one address",
		"connect|192.0.2.1|7174":         "one word too many",
		"connect|node2":                  "has no port",
		"connect|2001:db8::1:7174":       "write [2001:db8::1]:7174",
		"connect|:7174":                  "has no host",
		"connect|h:1|--from|eth0":        "not an IP address",
		"connect|h:1|--nop|none,read":    "not a set of nops",
		"connect|h:1|--mpa-rev|3":        "from 1 to 2",
		"connect|h:1|--ird|-1":           "from 0 to 16382",
		"connect|h:1|--recv|x":           "whole number",
		"listen|:1|--private-data-hex|f": "odd number",
		"listen|:1|--from|192.0.2.1":     "for the side that connects",
		"listen|127.0.0.1":               "has no port",
		"doctor|h:0":                     "port 0 is for listeners",
		"run":                            "needs a program",
		"run|--dev=":                     "--dev",
		"rping|-a|h":                     "either -s",
		"rping|-sc":                      "either -s",
		"rping|-c":                       "needs the server's address",
		"rping|-c|-a|h:1|-p|2":           "-a gives port 1 and -p gives port 2",
		"rping|-c|-a|h|-S|64k":           "from 23 to 65535",
		"rping|-s|--private-data|x":      "unknown flag",
		"bench|bw|h:1|--size|0":          "a size from 1",
		"bench|bw|h:1|--size|4x":         "unknown unit",
		"bench|lat|h:1|--op|atomic":      "one of send, write, read",
		"bench|connect|h:1|--parallel|0": "from 1 to",

		"connect|192.0.2.2,7174":          "write it as in 192.0.2.2:7174",
		"doctor|2001:db8::2|7200":         "write it as in [2001:db8::2]:7200",
		"connect|h:1|--nocrc":             "did you mean --no-crc?",
		"connect|h:1|--private_data|x":    "did you mean --private-data?",
		"connect|h:1|-timeout|1":          "did you mean --timeout?",
		"connect|h:1|—markers":            "did you mean --markers?",
		"connect|h:1|--markers|yes":       "--markers=yes",
		"connect|h:1|--markers=2":         "true or false",
		"bench|bw|h:1|--size|4|KiB":       "did you mean --size=4KiB?",
		"ports|--timeout|2|min":           "did you mean --timeout=2min?",
		"rping|-s|-a|7174":                "has no host",
		"connect|h:1|--echo":              "it belongs to listen",
		"--echo|listen|:1":                "it goes after one of these commands: listen",
		"version":                         "did you mean --version?",
		"ports|--socket|unix://run/a":     "write unix:///run/a",
		"ports|--socket|@a":               "abstract",
		"listen|224.0.0.1:1":              "multicast",
		"listen|[fe80::1]:1":              "needs a zone",
		"rping|-s|-I|192.0.2.1":           "-I is for the client",
		"bench|lat|h:1|--op|read|--ord|0": "--ord above 0",

		"listen|:1|--private-data|a|--private-data-hex|61":                           "not both",
		"listen|:1|--private-data|" + strings.Repeat("x", 253):                       "--long-private-data allows 508",
		"connect|h:1|--long-private-data|--private-data|" + strings.Repeat("x", 509): "509 bytes",
	} {
		status, stdout, stderr := inProcess(t, "--embedded|"+line)
		if status != exitUsage || stdout != "" || !strings.Contains(stderr, cause) || !strings.Contains(stderr, "--help'") {
			t.Errorf("%s: status %d, stdout %q, stderr %q; want %q", line, status, stdout, stderr, cause)
		}
		var got struct {
			Error struct{ Code, Message string }
		}
		status, stdout, _ = inProcess(t, "--embedded|"+line+"|--json")
		if err := json.Unmarshal([]byte(stdout), &got); err != nil || status != exitUsage || got.Error.Code != "invalid" || !strings.Contains(got.Error.Message, cause) {
			t.Errorf("%s|--json: status %d, stdout %q; want %q", line, status, stdout, cause)
		}
	}
}

func TestWrongUsageFollowsEveryFormOfJSONFlag(t *testing.T) {
	for line, asJSON := range map[string]bool{
		"--nope|--json=1":            true,
		"--nope|--json=yes":          true,
		"--nope|--json=Off":          false,
		"--json=maybe":               true,
		"--json|--nope|--json=false": false,
		"ports|--|--json":            false,
	} {
		if status, stdout, _ := inProcess(t, line); status != exitUsage || json.Valid([]byte(stdout)) != asJSON {
			t.Errorf("%s: status %d, stdout %q", line, status, stdout)
		}
	}
}

// Every command has examples in its help, and is in the manual with its flags.
func TestHelpAndManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cmctl.md")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		words := strings.Fields(cmd.CommandPath())[1:]
		status, help, _ := inProcess(t, strings.Join(append(words, "--help"), "|"))
		if _, examples, _ := strings.Cut(help, "Examples:"); status != exitOK || !strings.Contains(examples, cmd.CommandPath()) {
			t.Errorf("%s: status %d, and no example in:\n%s", cmd.CommandPath(), status, help)
		}
		for line := range strings.Lines(help) {
			if len(line) > 81 {
				t.Errorf("%s: this line of help is over 80 columns: %s", cmd.CommandPath(), line)
			}
		}
		names := []string{strings.Join(words, " ")}
		for word := range strings.FieldsSeq(cmd.LocalFlags().FlagUsages()) {
			if strings.HasPrefix(word, "--") {
				names = append(names, word)
			}
		}
		for _, name := range names {
			if !strings.Contains(string(manual), "`"+name) {
				t.Errorf("%s: docs/cmctl.md lacks %s", cmd.CommandPath(), name)
			}
		}
		for _, sub := range cmd.Commands() {
			if !sub.Hidden {
				visit(sub)
			}
		}
	}
	visit(new(app).rootCommand(nil))
}

func TestVersionAndCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"--version":                  "cmctl ",
		"--version|--json":           `"version":`,
		"help|bench|lat":             "Measure latency",
		"completion|bash":            "__start_cmctl",
		"__complete|bench|":          "serve\t",
		"__complete|bench|bw|--op|":  "send\nwrite\nread\n",
		"__complete|connect|--dev|l": "lo\n",
	} {
		if status, stdout, _ := inProcess(t, line); status != exitOK || !strings.Contains(stdout, want) {
			t.Errorf("%s: status %d, stdout %.200q; want %q", line, status, stdout, want)
		}
	}
}

func TestLostOutputFails(t *testing.T) {
	r, w := io.Pipe()
	r.CloseWithError(errors.New("disk full"))
	var stderr strings.Builder
	if status := run(t.Context(), []string{"--version"}, w, &stderr); status != exitFailed || !strings.Contains(stderr.String(), "disk full") {
		t.Errorf("status %d, stderr %q", status, stderr.String())
	}
}
