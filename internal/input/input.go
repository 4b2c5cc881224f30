// Package input reads values as people type them, in flags, arguments and the
// environment. It has one parser for each kind of value. Case, spaces and quotes
// around a value do not matter. What is ambiguous or cannot be read gets an
// error that names the cause and shows a form that works.
package input

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Trim removes what copying and quoting leave around a value: spaces, line
// ends, a byte order mark, and the quotes that no shell has removed.
func Trim(s string) string {
	s = trimSpace(s)
	for _, quotes := range [][2]string{{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}} {
		if rest, ok := strings.CutPrefix(s, quotes[0]); ok {
			if inner, ok := strings.CutSuffix(rest, quotes[1]); ok {
				return trimSpace(inner)
			}
		}
	}
	return s
}

func trimSpace(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
}

// fold returns a trimmed value in lower case, with one plain space for each run of spaces.
func fold(s string) string { return strings.Join(strings.Fields(strings.ToLower(Trim(s))), " ") }

// Bool reads yes or no, in any of the usual words.
func Bool(s string) (bool, error) {
	switch fold(s) {
	case "1", "t", "true", "y", "yes", "on", "enable", "enabled":
		return true, nil
	case "0", "f", "false", "n", "no", "off", "disable", "disabled":
		return false, nil
	}
	return false, errors.New("give true or false (or yes or no, on or off, 1 or 0)")
}

// Choice reads one of the choices, which are in lower case. An underscore or a
// space may stand for a hyphen, and the reverse.
func Choice[T ~string](s string, choices ...T) (T, error) {
	hyphenate := strings.NewReplacer("_", "-", " ", "-").Replace
	s = hyphenate(fold(s))
	if i := slices.IndexFunc(choices, func(c T) bool { return hyphenate(string(c)) == s }); i >= 0 {
		return choices[i], nil
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return "", fmt.Errorf("give one of %s%s", strings.Join(names, ", "), DidYouMean("", Similar(s, names)))
}

// Level reads a log level, and returns debug, info, warn or error.
func Level(s string) (string, error) {
	switch fold(s) {
	case "warning":
		s = "warn"
	case "err":
		s = "error"
	case "information", "informational":
		s = "info"
	}
	return Choice(s, "debug", "info", "warn", "error")
}

// Hex reads bytes in either case. Spaces, colons, commas or hyphens may separate
// groups of whole bytes, and each group may start with 0x or \x.
func Hex(s string) ([]byte, error) {
	s = strings.ReplaceAll(Trim(s), `\x`, " ")
	if strings.HasPrefix(s, "-") {
		return nil, errors.New("bytes have no sign; give hex digits such as c0ffee")
	}
	groups := strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(":,-", r) })
	b := []byte{}
	for _, group := range groups {
		digits := strings.TrimPrefix(strings.TrimPrefix(group, "0x"), "0X")
		for _, r := range digits {
			if !unicode.Is(unicode.ASCII_Hex_Digit, r) {
				return nil, fmt.Errorf("%q is not a hex digit; give bytes as in c0ffee", r)
			}
		}
		var err error
		if b, err = hex.AppendDecode(b, []byte(digits)); err != nil {
			return nil, fmt.Errorf("%q has an odd number of hex digits; each byte takes two, as in 0f", group)
		}
	}
	return b, nil
}
