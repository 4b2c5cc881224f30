package input

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// grouped matches a number whose thousands are set apart, as in 65,536.
var grouped = regexp.MustCompile(`^[1-9]\d{0,2}([,_' ]\d{3})+$`)

var ungroup = strings.NewReplacer(",", "", "_", "", "'", "", " ", "").Replace

// digits reads a whole number in decimal, or in hexadecimal after 0x. A leading
// zero does not make it octal.
func digits(s string) (uint64, error) {
	s = strings.TrimPrefix(s, "+")
	if hex, ok := strings.CutPrefix(s, "0x"); ok {
		return strconv.ParseUint(hex, 16, 64)
	}
	if grouped.MatchString(s) {
		s = ungroup(s)
	}
	return strconv.ParseUint(s, 10, 64)
}

// Number reads a whole number from least to most, such as 1000, 1,000 or 0x3e8.
// least must not be negative.
func Number[N int | int64 | uint16 | uint32 | uint64](s string, least, most N) (N, error) {
	s = fold(s)
	n, err := digits(s)
	if s == "-0" {
		n, err = 0, nil
	}
	if err == nil && n >= uint64(least) && n <= uint64(most) {
		return N(n), nil
	}
	if k, ok := strings.CutSuffix(s, "k"); ok {
		if n, err := strconv.ParseUint(strings.TrimSpace(k), 10, 32); err == nil && n > 0 {
			return 0, fmt.Errorf("k could mean 1000 or 1024; give a whole number from %d to %d, such as %d", least, most, min(n*1000, uint64(most)))
		}
	}
	return 0, fmt.Errorf("give a whole number from %d to %d", least, most)
}

// quantity matches a decimal number and the word after it.
var quantity = regexp.MustCompile(`^([1-9]\d{0,2}(?:[_' ]\d{3})+|[1-9]\d{0,2}(?:,\d{3}){2,}|\d+\.?\d*|\.\d+) ?(\pL*) ?`)

// cutQuantity reads a number and its unit, if any, from the start of s.
func cutQuantity(s string) (n *big.Rat, unit, rest string, ok bool) {
	match := quantity.FindStringSubmatch(s)
	if match == nil {
		return nil, "", s, false
	}
	n, ok = new(big.Rat).SetString(ungroup(match[1]))
	return n, match[2], s[len(match[0]):], ok
}

// product returns n times scale, rounded down, and false if that overflows.
func product(n *big.Rat, scale int64) (int64, bool) {
	p := new(big.Int).Mul(n.Num(), big.NewInt(scale))
	p.Quo(p, n.Denom())
	return p.Int64(), p.IsInt64()
}

var commaInNumber = regexp.MustCompile(`^\d+,\d+ ?\pL*$`)

// checkComma refuses a comma that is a decimal point in some countries.
func checkComma(s string) error {
	if !commaInNumber.MatchString(s) {
		return nil
	}
	s = strings.ReplaceAll(s, " ", "")
	return fmt.Errorf("the comma could be a decimal point or set thousands apart; write %s or %s",
		strings.Replace(s, ",", ".", 1), strings.Replace(s, ",", "", 1))
}

// sizeUnit returns the bytes in a unit such as k, kb, ki, kib or kilobytes, or 0.
func sizeUnit(unit string) int64 {
	for _, bytes := range []string{"bytes", "byte", "b"} {
		if prefix, ok := strings.CutSuffix(unit, bytes); ok {
			unit = prefix
			break
		}
	}
	switch unit {
	case "":
		return 1
	case "k", "ki", "kilo", "kibi":
		return 1 << 10
	case "m", "mi", "mega", "mebi":
		return 1 << 20
	case "g", "gi", "giga", "gibi":
		return 1 << 30
	case "t", "ti", "tera", "tebi":
		return 1 << 40
	}
	return 0
}

// Size reads a number of bytes such as 4096, 4k, 4 KiB, 1.5GB or 0x1000. Every
// unit is a power of two. From 1M up, a fraction of a byte is dropped.
func Size(s string) (int64, error) {
	typed := strings.TrimPrefix(Trim(s), "+")
	s = fold(typed)
	if n, err := digits(s); err == nil && n <= math.MaxInt64 {
		return int64(n), nil
	}
	if err := checkComma(typed); err != nil {
		return 0, err
	}
	n, unit, rest, ok := cutQuantity(s)
	scale := sizeUnit(unit)
	switch {
	case strings.HasPrefix(s, "-"):
		return 0, errors.New("a size cannot be negative; give one such as 4096 or 1M")
	case strings.HasPrefix(s, "0x"):
		return 0, fmt.Errorf("%q is not a hexadecimal number such as 0x1000", s)
	case ok && scale == 0:
		return 0, fmt.Errorf("unknown unit %q; use k, M, G or T, as in 64k or 1.5G", unit)
	case !ok || rest != "":
		return 0, errors.New("a size is a number with an optional unit, such as 4096, 4k, 4KiB or 1M")
	}
	size, ok := product(n, scale)
	switch {
	case !ok:
		return 0, errors.New("that is more than the largest size; give one such as 4096 or 2G")
	case size < 1<<20 || scale == 1:
		if !n.Mul(n, big.NewRat(scale, 1)).IsInt() {
			return 0, fmt.Errorf("%s is not a whole number of bytes; give a size such as 4096 or 1.5k", typed)
		}
	}
	return size, nil
}

// timeUnit returns the length of a unit such as s, sec or seconds, or 0.
func timeUnit(unit string) time.Duration {
	if len(unit) > 3 || unit == "hrs" {
		unit = strings.TrimSuffix(unit, "s")
	}
	switch unit {
	case "ns", "nsec", "nanosecond":
		return time.Nanosecond
	case "us", "µs", "μs", "usec", "microsecond":
		return time.Microsecond
	case "ms", "msec", "millisecond":
		return time.Millisecond
	case "s", "sec", "second":
		return time.Second
	case "m", "min", "minute":
		return time.Minute
	case "h", "hr", "hour":
		return time.Hour
	case "d", "day":
		return 24 * time.Hour
	}
	return 0
}

// Duration reads a time of zero or more, such as 500ms, 2 min or 1m30s. A bare
// number is seconds, as for ping and sleep.
func Duration(s string) (time.Duration, error) {
	const examples = "such as 5s, 500ms or 1m30s"
	s = strings.TrimSpace(strings.TrimPrefix(fold(s), "+"))
	if d, err := time.ParseDuration(s); err == nil && d >= 0 {
		return d, nil
	}
	if strings.HasPrefix(s, "-") {
		return 0, errors.New("a time cannot be negative; give one " + examples)
	}
	if err := checkComma(s); err != nil {
		return 0, err
	}
	var total time.Duration
	for first := true; first || s != ""; first = false {
		n, unit, rest, ok := cutQuantity(s)
		if unit == "" && first && rest == "" {
			unit = "s"
		}
		switch {
		case !ok:
			return 0, errors.New("a number is missing; give a time above zero, " + examples)
		case unit == "":
			return 0, errors.New("each part of a time needs its unit, " + examples)
		case timeUnit(unit) == 0:
			return 0, fmt.Errorf("unknown unit %q; give a time %s", unit, examples)
		}
		part, ok := product(n, int64(timeUnit(unit)))
		if total += time.Duration(part); !ok || total < 0 {
			return 0, errors.New("that is more than the longest time; give one " + examples)
		}
		s = rest
	}
	return total, nil
}
