// Package ui prints for people and for scripts.
//
// All of cmctl's output passes through a [Printer], which escapes every
// string that it is given. Text from a peer therefore cannot move the cursor
// or forge a line, whichever command prints it.
package ui

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/warpcm/warpcm/internal/escape"
)

// A Printer writes either text or JSON lines, unbuffered. Callers offer both
// forms and it drops the one that is not wanted. It is safe for concurrent
// use.
type Printer struct {
	json     bool
	out, err stream
	failed   func(error)

	mu      sync.Mutex // guards the fields below, and keeps each write whole
	showing bool       // a progress line is on the terminal
	stuck   func()     // set by Interrupted
}

type stream struct {
	io.Writer
	terminal bool // a terminal that understands escape sequences
	color    bool
}

func newStream(w io.Writer) stream {
	f, ok := w.(*os.File)
	terminal := ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" && enableEscapes(f)
	return stream{w, terminal, terminal && os.Getenv("NO_COLOR") == ""}
}

// New returns a Printer. It calls failed when stdout refuses a write.
func New(stdout, stderr io.Writer, asJSON bool, failed func(error)) *Printer {
	return &Printer{json: asJSON, out: newStream(stdout), err: newStream(stderr), failed: failed}
}

// JSON reports whether the output is JSON.
func (p *Printer) JSON() bool { return p.json }

// Object prints v as one line of JSON, if the output is JSON.
func (p *Printer) Object(v any) {
	if !p.json {
		return
	}
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		p.failed(err)
		return
	}
	p.print(string(escape.JSON(b.Bytes())))
}

// Linef prints one line, if the output is text. The format is trusted and the
// arguments are escaped.
func (p *Printer) Linef(format string, args ...any) {
	if !p.json {
		p.print(p.out.sprintf(format, args) + "\n")
	}
}

// Notef is like [Printer.Linef], but writes to stderr, whatever the output is.
func (p *Printer) Notef(format string, args ...any) {
	_ = p.write(p.err, p.err.sprintf(format, args)+"\n") // there is nowhere left to report it
}

// Progress replaces the status line, which any other output erases. It shows
// only if stderr is a terminal.
func (p *Printer) Progress(format string, args ...any) {
	if !p.err.terminal {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.showing = true
	// Wrapping is off meanwhile, so that one erase clears a line of any length.
	_, _ = io.WriteString(p.err, eraseLine+"\x1b[?7l"+p.err.sprintf(format, args)+"\x1b[?7h")
}

// EndProgress erases the status line.
func (p *Printer) EndProgress() { _ = p.write(p.err, "") }

// Fit breaks text into lines that fit the terminal after an indent. Elsewhere
// the text stays on one line, for grep.
func (p *Printer) Fit(text string, indent int) []string {
	const narrowest = 30
	if f, ok := p.out.Writer.(*os.File); ok && p.out.terminal {
		if width, _, err := term.GetSize(int(f.Fd())); err == nil && width-indent >= narrowest {
			return wrap(escape.Text(text), width-indent)
		}
	}
	return []string{text}
}

const eraseLine = "\r\x1b[K"

func (p *Printer) print(s string) {
	if err := p.write(p.out, s); err != nil {
		p.failed(err)
	}
}

func (p *Printer) write(to stream, s string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stuck != nil {
		defer time.AfterFunc(stuckTimeout, p.stuck).Stop()
	}
	if p.showing {
		p.showing = false
		_, _ = io.WriteString(p.err, eraseLine)
	}
	_, err := io.WriteString(to, s)
	return err
}

// stuckTimeout is how long an interrupted program waits for its output to be read.
const stuckTimeout = 2 * time.Second

// Interrupted tells p that the program has been asked to stop. It erases the
// "^C" that a terminal echoes, before the next output. From now on it calls
// stuck if a write blocks for two seconds, be it one that has already begun.
func (p *Printer) Interrupted(stuck func()) {
	defer time.AfterFunc(stuckTimeout, stuck).Stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.showing, p.stuck = p.err.terminal, stuck
}

func (s stream) sprintf(format string, args []any) string {
	safe := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case Styled:
			safe[i] = s.paint(arg)
		case int, int64, uint16, uint32, uint64, float64:
			safe[i] = arg
		default:
			safe[i] = escape.Text(fmt.Sprint(arg))
		}
	}
	return fmt.Sprintf(format, safe...)
}

// Styled is text with a colour, which shows only on a terminal.
type Styled struct{ sgr, text string }

// Bold marks headings and main results.
func Bold(s string) Styled { return Styled{"1", s} }

// Dim marks detail.
func Dim(s string) Styled { return Styled{"2", s} }

// Good marks success.
func Good(s string) Styled { return Styled{"32", s} }

// Warn marks what works but deserves a look.
func Warn(s string) Styled { return Styled{"33", s} }

// Bad marks failure.
func Bad(s string) Styled { return Styled{"1;31", s} }

// painted is Styled text that is ready to print.
type painted Styled

func (s stream) paint(t Styled) painted {
	if !s.color {
		t.sgr = ""
	}
	return painted{t.sgr, escape.Text(t.text)}
}

// Format keeps the escape sequences out of the field's width.
func (t painted) Format(f fmt.State, verb rune) {
	text := fmt.Sprintf(fmt.FormatString(f, verb), t.text)
	if t.sgr != "" {
		text = "\x1b[" + t.sgr + "m" + text + "\x1b[0m"
	}
	_, _ = io.WriteString(f, text)
}
