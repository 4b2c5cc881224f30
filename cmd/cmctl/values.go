package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/input"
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

// parsedFlag returns a flag with no default.
func parsedFlag[T any](target *T, kind string, parse func(string) (T, error)) pflag.Value {
	return &value[T]{target: target, kind: kind, parse: parse}
}

func durationFlag(target *time.Duration, preset time.Duration) pflag.Value {
	*target = preset
	return &value[time.Duration]{target, "D", preset.String(), func(s string) (time.Duration, error) {
		s = strings.ToLower(strings.ReplaceAll(s, " ", ""))
		if strings.Trim(s, "0123456789.") == "" {
			s += "s" // a bare number is seconds, as for ping and sleep
		}
		d, err := time.ParseDuration(s)
		if err != nil || d <= 0 {
			return 0, errors.New("give a time above zero, such as 500ms, 10s or 2m")
		}
		return d, nil
	}}
}

func numberFlag(target *int, preset, least, most int) pflag.Value {
	*target = preset
	return &value[int]{target, "N", strconv.Itoa(preset), func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("give a whole number from %d to %d", least, most)
		}
		return n, nil
	}}
}

func sizeFlag(target *int, preset string, least, most int) pflag.Value {
	*target, _ = input.Size(preset)
	return &value[int]{target, "SIZE", preset, func(s string) (int, error) {
		n, err := input.Size(s)
		if err == nil && (n < least || n > most) {
			err = fmt.Errorf("give a size from %d to %d bytes", least, most)
		}
		return n, err
	}}
}

// choiceFlag returns a flag whose default is the first choice.
func choiceFlag[T ~string](target *T, choices ...T) pflag.Value {
	*target = choices[0]
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return &value[T]{target, strings.Join(names, "|"), names[0], func(s string) (T, error) {
		if s = strings.ToLower(s); !slices.Contains(names, s) {
			return "", fmt.Errorf("give one of %s", strings.Join(names, ", "))
		}
		return T(s), nil
	}}
}

func parseName(s string) (string, error) {
	if s == "" {
		return "", errors.New("the name is empty")
	}
	return s, nil
}

// offer makes the shell complete a flag's value from fixed words.
func offer(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
