package ui

import (
	"os"

	"golang.org/x/term"
)

// Screen prints one report of a series, if the output is text. On a terminal it replaces
// the report before it, and has only the rows and columns that fit. Elsewhere a blank
// line follows it.
func (p *Printer) Screen(title string, t *Table) {
	const clearScreen, wrapOff, wrapOn = "\x1b[H\x1b[J", "\x1b[?7l", "\x1b[?7h"
	if p.json {
		return
	}
	heading := p.out.sprintf("%s\n", []any{Bold(title)})
	f, isFile := p.out.Writer.(*os.File)
	if !isFile || !p.out.terminal {
		p.print(heading + p.out.table(t) + "\n")
		return
	}
	if _, height, err := term.GetSize(int(f.Fd())); err == nil && height > 2 {
		t = &Table{rows: t.rows[:min(len(t.rows), height-2)]} // the title and the cursor have a line each
	}
	p.print(clearScreen + wrapOff + heading + p.out.table(t) + wrapOn)
}
