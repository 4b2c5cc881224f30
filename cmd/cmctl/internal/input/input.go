// Package input reads sizes, hex strings and addresses as people type them.
// What it cannot read gets an error that names the cause and shows the form
// that works.
package input

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// MaxSize is the largest size that [Size] returns.
const MaxSize = 1 << 30

var units = map[string]float64{
	"": 1, "b": 1,
	"k": 1 << 10, "kb": 1 << 10, "kib": 1 << 10,
	"m": 1 << 20, "mb": 1 << 20, "mib": 1 << 20,
	"g": 1 << 30, "gb": 1 << 30, "gib": 1 << 30,
}

// Size reads a number of bytes such as 4096, 4k, 4KiB, 1.5M or 0x1000. Every
// unit is a power of two.
func Size(s string) (int, error) {
	s = strings.ToLower(strings.TrimSpace(s))
	if strings.HasPrefix(s, "-") {
		return 0, errors.New("a size cannot be negative")
	}
	if digits, ok := strings.CutPrefix(s, "0x"); ok {
		n, err := strconv.ParseUint(digits, 16, 64)
		if err != nil {
			return 0, fmt.Errorf("%q is not a hexadecimal number", s)
		}
		return wholeBytes(float64(n))
	}
	unit := strings.TrimLeft(s, "0123456789.")
	n, err := strconv.ParseFloat(strings.TrimSuffix(s, unit), 64)
	if err != nil {
		return 0, errors.New("a size is a number with an optional unit, such as 4096, 4k, 4KiB or 1M")
	}
	unit = strings.TrimSpace(unit)
	scale, ok := units[unit]
	if !ok {
		return 0, fmt.Errorf("unknown unit %q; use k, M or G (or KiB, MiB, GiB)", unit)
	}
	return wholeBytes(n * scale)
}

func wholeBytes(n float64) (int, error) {
	switch {
	case n > MaxSize:
		return 0, errors.New("the largest size is 1G")
	case n != math.Trunc(n):
		return 0, fmt.Errorf("%g is not a whole number of bytes", n)
	}
	return int(n), nil
}

// Hex reads bytes in either case. Spaces, colons or commas may separate
// groups of whole bytes, and each group may start with 0x.
func Hex(s string) ([]byte, error) {
	groups := strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == ':' || r == ',' })
	b := []byte{}
	for _, group := range groups {
		digits := strings.TrimPrefix(strings.TrimPrefix(group, "0x"), "0X")
		for _, r := range digits {
			if !unicode.Is(unicode.ASCII_Hex_Digit, r) {
				return nil, fmt.Errorf("%q is not a hex digit", r)
			}
		}
		var err error
		if b, err = hex.AppendDecode(b, []byte(digits)); err != nil {
			return nil, fmt.Errorf("%q has an odd number of hex digits; each byte takes two", group)
		}
	}
	return b, nil
}
