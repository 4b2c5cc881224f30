package rpc

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A protobuf string must be UTF-8, and a port's name need not be. So in a name, or in
// an address with a zone, each other byte travels as a slash and two hexadecimal
// digits. Linux allows no slash in a name.

func escapeName(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	var b strings.Builder
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&b, "/%02x", name[0])
		} else {
			b.WriteString(name[:size])
		}
		name = name[size:]
	}
	return b.String()
}

// UnescapeName returns the name, or the address with a zone, that a message means.
func UnescapeName(s string) string {
	if !strings.Contains(s, "/") {
		return s
	}
	var b strings.Builder
	for ; s != ""; s = s[1:] {
		c := s[0]
		if c == '/' && len(s) > 2 {
			if n, err := strconv.ParseUint(s[1:3], 16, 8); err == nil && n >= utf8.RuneSelf {
				c, s = byte(n), s[2:]
			}
		}
		b.WriteByte(c)
	}
	return b.String()
}
