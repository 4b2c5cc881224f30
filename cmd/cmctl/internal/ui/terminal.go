package ui

import (
	"io"
	"strings"
	"unicode/utf8"

	"github.com/warpcm/warpcm/internal/escape"
)

// LeaveStdout sends all further output to stderr, for a command that has its own use for stdout.
func (p *Printer) LeaveStdout() { p.out = p.err }

// ShowsProgress reports whether [Printer.Progress] shows anything.
func (p *Printer) ShowsProgress() bool { return p.err.terminal }

// EscapingWriter returns a writer that passes a peer's text on to a terminal. It is escaped as
// by [escape.Text], except for line ends and tabs. The writer ends the status line first. Close writes
// what is left of an incomplete character, and does not close w.
func (p *Printer) EscapingWriter(w io.Writer) io.WriteCloser { return &escaper{printer: p, w: w} }

type escaper struct {
	printer *Printer
	w       io.Writer
	held    string // an ending that the next bytes may complete
}

func (e *escaper) Write(b []byte) (int, error) {
	text := e.held + string(b)
	whole := len(strings.TrimSuffix(text, "\r"))
	for i := max(len(text)-utf8.UTFMax+1, 0); i < whole; i++ {
		if !utf8.FullRuneInString(text[i:]) {
			whole = i
		}
	}
	e.held = text[whole:]
	if err := e.print(text[:whole]); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (e *escaper) Close() error { return e.print(e.held) }

func (e *escaper) print(text string) error {
	var b strings.Builder
	for text = strings.ReplaceAll(text, "\r\n", "\n"); ; {
		i := strings.IndexAny(text, "\n\t")
		if i < 0 {
			break
		}
		b.WriteString(escape.Text(text[:i]) + text[i:i+1])
		text = text[i+1:]
	}
	return e.printer.write(stream{Writer: e.w}, b.String()+escape.Text(text))
}
