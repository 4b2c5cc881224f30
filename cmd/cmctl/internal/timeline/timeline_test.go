package timeline

import (
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

func init() { time.Local = time.UTC }

func draw(text string, o Options, asJSON bool) (stdout, stderr string, err error) {
	var out, notes strings.Builder
	err = Draw(ui.New(&out, &notes, asJSON, func(error) {}), "name", strings.NewReader(text), o)
	return out.String(), notes.String(), err
}

func sample(t testing.TB) string {
	text, err := os.ReadFile("testdata/read.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestGolden(t *testing.T) {
	var got string
	for _, o := range []Options{{}, {Summary: true}, {Unfolded: true}} {
		out, notes, err := draw(sample(t), o, false)
		if got += out + "\n"; err != nil || notes != "" {
			t.Errorf("got %v and %q", err, notes)
		}
	}
	const file = "testdata/read.txt"
	if os.Getenv("UPDATE_GOLDEN") != "" {
		if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(file)
	if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestDamagedFiles(t *testing.T) {
	whole := sample(t)
	lines := strings.SplitAfter(whole, "\n")
	for name, tt := range map[string]struct{ text, out, note, err string }{
		"empty":           {err: "not a trace"},
		"other JSON":      {text: `{"event":"listening"}` + "\n[1]\nnull\n", err: "not a trace"},
		"a later format":  {text: strings.Replace(whole, `"version":1`, `"version":2`, 1), err: "version 2"},
		"cut":             {text: strings.Join(lines[:8], "") + lines[8][:50], out: "Not completed: #1 Recv, #2 Recv, #3 Recv, #4 Read.", note: "cut short"},
		"no last newline": {text: strings.TrimSpace(whole), out: "the socket is closed"},
		"no beginning":    {text: strings.Join(lines[8:], ""), out: "complete     #4 Read, 5000 bytes\n"},
		"CRLF and blanks": {text: strings.ReplaceAll(whole, "\n", "\r\n\r\n"), out: "the socket is closed"},
		"a new event":     {text: strings.Replace(whole, `"closed"`, `"moved","to":[]`, 1), out: "moved\n"},
		"dropped events":  {text: strings.Replace(whole, `"step","step":"tcp"`, `"dropped","count":9`, 1), out: "figures are incomplete"},
		"junk": {
			text: lines[0] + "\x00\xff junk\n" + strings.Repeat(" ", 2*maxLine) + lines[1] + strings.Join(lines[2:], ""),
			out:  "#2 to #3 Recv", note: "skipped 2 lines that held no event, the first at line 2",
		},
	} {
		out, note, err := draw(tt.text, Options{}, false)
		if !strings.Contains(out, tt.out) || !strings.Contains(note, tt.note) || (note == "") != (tt.note == "") ||
			(err == nil) != (tt.err == "") || err != nil && !strings.Contains(err.Error(), tt.err) {
			t.Errorf("%s: got %v, %q and\n%s", name, err, note, out)
		}
	}
}

// FuzzDraw checks that no file can act on a terminal, or make output that is not JSON.
func FuzzDraw(f *testing.F) {
	whole := sample(f)
	f.Add(whole)
	const hostile = `\u001b[2J\n\u009b\u202e%s%n`
	for _, word := range []string{"rping", "192.0.2.2:7174", "tcp", "eth0", "write", "recv", "read_request", "closed", "terminated", "the peer"} {
		f.Add(strings.ReplaceAll(whole, `"`+word, `"`+hostile))
	}
	f.Add(strings.NewReplacer("2026-01-02T03:04:02", "0001-01-02T03:04:02", "5000", "-9223372036854775808", "68690a", "1b5b324a").Replace(whole))
	f.Fuzz(func(t *testing.T, text string) {
		for _, asJSON := range []bool{false, true} {
			out, notes, _ := draw(text, Options{}, asJSON)
			if strings.ContainsFunc(out+notes, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
				t.Errorf("the output has an unprintable character: %q", out+notes)
			}
			if !asJSON && strings.Count(out, "\n") > strings.Count(text, "\n")+12 {
				t.Errorf("the output has lines of the file's making: %q", out)
			}
			for line := range strings.Lines(out) {
				if asJSON && !json.Valid([]byte(line)) {
					t.Errorf("%q is not JSON", line)
				}
			}
		}
	})
}
