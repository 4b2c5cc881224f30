// Package escape keeps text from a peer or a user from acting on a terminal.
// What it escapes is everything unprintable: the C0 and C1 control characters,
// line ends, and the marks that reverse the direction of text.
package escape

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Text returns s with every unprintable character and invalid byte written as
// in Go source.
func Text(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || n > 1) {
			b.WriteString(s[:n])
		} else {
			quoted := strconv.Quote(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[n:]
	}
	return b.String()
}

// JSON returns encoded with \u escapes for the unprintable characters that JSON
// allows in a string, and that encoders therefore leave. It decodes as before.
func JSON(encoded []byte) []byte {
	out := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r < 0x7f || strconv.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// JSONWriter returns a writer that applies [JSON] to each write, which must end
// at the end of a character.
func JSONWriter(w io.Writer) io.Writer { return writer{w, JSON} }

// LineWriter returns a writer that takes each write for one line, and applies
// [Text] to all but its end.
func LineWriter(w io.Writer) io.Writer {
	return writer{w, func(line []byte) []byte { return []byte(Text(strings.TrimSuffix(string(line), "\n")) + "\n") }}
}

type writer struct {
	w      io.Writer
	escape func([]byte) []byte
}

func (w writer) Write(b []byte) (int, error) {
	if _, err := w.w.Write(w.escape(b)); err != nil {
		return 0, err
	}
	return len(b), nil
}
