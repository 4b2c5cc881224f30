package ui

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/warpcm/warpcm/internal/escape"
)

func newTestPrinter(t *testing.T, asJSON, terminal bool) (*Printer, *strings.Builder) {
	out := new(strings.Builder)
	p := New(out, out, asJSON, func(err error) { t.Error(err) })
	p.out, p.err = stream{out, terminal, terminal}, stream{out, terminal, terminal}
	return p, out
}

func TestEveryArgumentIsEscaped(t *testing.T) {
	const hostile, safe = "\x1b[2J\r\n\u009b\u202e\xffé", `\x1b[2J\r\n\u009b\u202e\xffé`
	type named string
	p, out := newTestPrinter(t, false, false)
	p.Linef("%s|%v|%s|%s|%s", hostile, errors.New(hostile), Bad(hostile), named(hostile), netip.IPv6Loopback().WithZone(hostile))
	table := NewTable("A")
	table.Row(hostile)
	p.Table(table)
	if want := strings.Repeat(safe+"|", 4) + "::1%" + safe + "\nA\n" + safe + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out, want)
	}
}

func TestTableAlignsWithAndWithoutColor(t *testing.T) {
	table := NewTable("A", "B")
	table.Row(Good("µµµ"), 1)
	table.Row("", "x")
	for terminal, want := range map[bool]string{
		false: "A    B\nµµµ  1\n-    x\n",
		true:  "\x1b[1mA  \x1b[0m  \x1b[1mB\x1b[0m\n\x1b[32mµµµ\x1b[0m  1\n\x1b[2m-  \x1b[0m  x\n",
	} {
		p, out := newTestPrinter(t, false, terminal)
		if p.Table(table); out.String() != want {
			t.Errorf("terminal %v: got %q, want %q", terminal, out, want)
		}
	}
}

func TestJSONDropsText(t *testing.T) {
	p, out := newTestPrinter(t, true, false)
	p.Linef("a")
	p.Progress("c")
	p.Table(NewTable("D"))
	p.Object(map[string]Hex{"data": {0xAB, 0x1b}})
	if want := `{"data":"ab1b"}` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out, want)
	}
}

func TestOutputErasesProgress(t *testing.T) {
	p, out := newTestPrinter(t, false, true)
	p.Progress("half")
	p.Linef("done")
	if !strings.Contains(out.String(), "half") || !strings.HasSuffix(out.String(), eraseLine+"done\n") {
		t.Errorf("got %q", out)
	}
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Duration(0), "0 ns"}, {Duration(5123), "5.12 µs"}, {Duration(999_600), "1.00 ms"},
		{Duration(41230 * time.Microsecond), "41.2 ms"}, {Duration(time.Hour), "3600 s"},
		{Rate(2.1e9, "B/s"), "2.10 GB/s"}, {PerSecond(12.34, "x"), "12.3 x/s"}, {PerSecond(11800.2, "x"), "11800 x/s"},
		{Size(0), "0 B"}, {Size(1025), "1025 B"}, {Size(1 << 20), "1 MiB"},
		{Bar(0, 4), ""}, {Bar(1e-9, 4), "▏"}, {Bar(0.625, 4), "██▌"},
		{strings.Join(wrap("a bb ccccccc d e", 4), "|"), "a bb|ccccccc|d e"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func FuzzEscape(f *testing.F) {
	f.Add("plain \x1b]0;title\a \xc2\x9b \xff \ufffd")
	f.Fuzz(func(t *testing.T, s string) {
		got := escape.Text(s)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsPrint(r) }) || escape.Text(got) != got {
			t.Errorf("Escape(%q) = %q", s, got)
		}
	})
}

func TestEscapingWriterIgnoresHowTextIsCut(t *testing.T) {
	const text, want = "é€\t😀\r\n\x1b[2J\rx\xff\n\xe2\x82", "é€\t😀\n" + `\x1b[2J\rx\xff` + "\n" + `\xe2\x82`
	for size := 1; size <= len(text); size++ {
		p, out := newTestPrinter(t, false, true)
		w := p.EscapingWriter(out)
		for piece := range slices.Chunk([]byte(text), size) {
			if n, err := w.Write(piece); n != len(piece) || err != nil {
				t.Fatalf("Write gave %d, %v", n, err)
			}
		}
		if w.Close(); out.String() != want {
			t.Errorf("in pieces of %d: got %q, want %q", size, out, want)
		}
	}
}
