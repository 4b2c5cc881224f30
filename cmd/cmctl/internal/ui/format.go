package ui

import (
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// terminalBytes is as much of a message as is worth scrolling past.
const terminalBytes = 512

// Data returns b in quotes. For a terminal it shortens a long message and
// says so.
func (p *Printer) Data(b []byte) string {
	if p.out.terminal && len(b) > terminalBytes {
		return fmt.Sprintf("%q and %d more bytes", b[:terminalBytes], len(b)-terminalBytes)
	}
	return strconv.Quote(string(b))
}

// Hex is bytes that JSON shows as lower-case hex.
type Hex []byte

// MarshalText implements [encoding.TextMarshaler].
func (h Hex) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h), nil }

// Micros returns d in whole microseconds, rounded up so that a step that ran
// never shows as zero.
func Micros(d time.Duration) int64 { return (d + time.Microsecond - 1).Microseconds() }

// Duration returns d to three digits, such as "41.2 µs".
func Duration(d time.Duration) string {
	return scaled(float64(d), " ns", " µs", " ms", " s")
}

// Rate returns a decimal rate to three digits, such as "2.10 GB/s" for the
// unit "B/s".
func Rate(perSecond float64, unit string) string {
	return scaled(perSecond, " ", " k", " M", " G") + unit
}

// Bytes returns a decimal amount to three digits, such as "2.10 GB".
func Bytes(n int64) string { return scaled(float64(n), " B", " kB", " MB", " GB", " TB") }

// PerSecond returns a rate of things in full, such as "11800 connections/s".
func PerSecond(rate float64, things string) string {
	if rate >= 100 {
		return fmt.Sprintf("%.0f %s/s", rate, things)
	}
	return scaled(rate, " ") + things + "/s"
}

func scaled(v float64, units ...string) string {
	i := 0
	for ; v >= 999.5 && i < len(units)-1; i++ {
		v /= 1000
	}
	decimals := 0
	switch {
	case i == 0 && v == math.Trunc(v):
	case v < 9.995:
		decimals = 2
	case v < 99.95:
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + units[i]
}

// Size returns n bytes in the largest binary unit that divides it.
func Size(n int) string {
	unit := "B"
	for _, larger := range []string{"KiB", "MiB", "GiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, larger
	}
	return strconv.Itoa(n) + " " + unit
}

// Count returns n and the noun, in the plural unless n is 1.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Bar returns a bar that fills the given share of width columns. A share
// above zero always shows.
func Bar(share float64, width int) string {
	eighths := int(math.Ceil(min(max(share, 0), 1) * float64(width) * 8))
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}

// wrap breaks s at spaces into lines of at most width columns. A longer word
// gets a line to itself.
func wrap(s string, width int) []string {
	var lines []string
	for word := range strings.SplitSeq(s, " ") {
		last := len(lines) - 1
		if last < 0 || utf8.RuneCountInString(lines[last])+1+utf8.RuneCountInString(word) > width {
			lines = append(lines, word)
		} else {
			lines[last] += " " + word
		}
	}
	return lines
}

// List joins items with spaces.
func List[T fmt.Stringer](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = item.String()
	}
	return strings.Join(words, " ")
}
