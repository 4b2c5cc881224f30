package ui

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/warpcm/warpcm/internal/escape"
)

// A Table collects rows to print in aligned columns.
type Table struct{ rows [][]Styled }

// NewTable returns a table with the given headings.
func NewTable(headings ...string) *Table {
	row := make([]Styled, len(headings))
	for i, h := range headings {
		row[i] = Bold(h)
	}
	return &Table{rows: [][]Styled{row}}
}

// Row adds one cell for each heading. An empty cell shows as "-", so that awk
// and cut see the same columns on every line.
func (t *Table) Row(cells ...any) {
	row := make([]Styled, len(cells))
	for i, cell := range cells {
		styled, ok := cell.(Styled)
		if !ok {
			styled.text = fmt.Sprint(cell)
		}
		if styled.text == "" {
			styled = Dim("-")
		}
		row[i] = styled
	}
	t.rows = append(t.rows, row)
}

// Table prints t, if the output is text.
func (p *Printer) Table(t *Table) {
	if !p.json {
		p.print(p.out.table(t))
	}
}

func (s stream) table(t *Table) string {
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(escape.Text(cell.text)))
		}
	}
	var b strings.Builder
	for _, row := range t.rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			fmt.Fprintf(&b, "%-*s  ", widths[i], s.paint(cell))
		}
		fmt.Fprintf(&b, "%s\n", s.paint(row[last]))
	}
	return b.String()
}
