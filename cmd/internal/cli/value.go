// Package cli holds what the command lines of cmctl and warpcmd share: a flag
// for each kind of value, and the messages for wrong usage.
package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/internal/input"
)

// A value is a flag that is checked as it is read, so that every error names
// the flag, the text and the cause.
type value[T any] struct {
	target *T
	kind   string // how help names the value
	text   string // the default, or what was given
	parse  func(string) (T, error)
}

func (v *value[T]) Type() string   { return v.kind }
func (v *value[T]) String() string { return v.text }

func (v *value[T]) Set(s string) (err error) {
	v.text = strings.TrimSpace(s)
	*v.target, err = v.parse(v.text)
	return err
}

// Parsed returns a flag with no default. kind is how help names its value.
func Parsed[T any](target *T, kind string, parse func(string) (T, error)) pflag.Value {
	return &value[T]{target: target, kind: kind, parse: parse}
}

// Preset is like [Parsed], with a default. It panics if parse refuses that.
func Preset[T any](target *T, kind, preset string, parse func(string) (T, error)) pflag.Value {
	v := Parsed(target, kind, parse)
	if err := v.Set(preset); err != nil {
		panic(err)
	}
	return v
}

// Duration returns a flag for a time above zero.
func Duration(target *time.Duration, preset time.Duration) pflag.Value {
	*target = preset
	return &value[time.Duration]{target, "D", preset.String(), func(s string) (time.Duration, error) {
		d, err := input.Duration(s)
		if err == nil && d == 0 {
			err = errors.New("give a time above zero, such as 500ms, 10s or 2m")
		}
		return d, err
	}}
}

// Number returns a flag for a whole number from least to most.
func Number(target *int, preset, least, most int) pflag.Value {
	*target = preset
	return &value[int]{target, "N", strconv.Itoa(preset), func(s string) (int, error) { return input.Number(s, least, most) }}
}

// Size returns a flag for a number of bytes from least to most.
func Size[N int | int64](target *N, preset string, least, most N) pflag.Value {
	return Preset(target, "SIZE", preset, func(s string) (N, error) {
		n, err := input.Size(s)
		if err == nil && (n < int64(least) || n > int64(most)) {
			err = fmt.Errorf("give a size from %d to %d bytes, such as %s", least, most, preset)
		}
		return N(n), err
	})
}

// Socket returns a flag for the path of the daemon's socket. An empty one is
// left for the caller to judge.
func Socket(target *string) pflag.Value {
	return Parsed(target, "PATH", func(s string) (string, error) {
		switch {
		case s == "":
			return "", nil
		case strings.HasPrefix(s, "--"):
			return "", fmt.Errorf("the path is missing before that flag; a file of that name is ./%s", s)
		}
		return input.Socket(s)
	})
}

// Choice returns a flag whose default is the first choice.
func Choice[T ~string](target *T, choices ...T) pflag.Value {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return Preset(target, strings.Join(names, "|"), names[0], func(s string) (T, error) { return input.Choice(s, choices...) })
}
