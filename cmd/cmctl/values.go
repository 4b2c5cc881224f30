package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/internal/input"
)

func parseName(s string) (string, error) {
	if s = input.Trim(s); s == "" {
		return "", errors.New("the name is empty; give one such as eth0")
	}
	return s, nil
}

// variable reads an environment variable. A blank one gives the zero value.
func variable[T any](name string, parse func(string) (T, error)) (v T, err error) {
	if text := os.Getenv(name); input.Trim(text) != "" {
		if v, err = parse(text); err != nil {
			err = usagef("%s is %.200q: %v", name, text, err)
		}
	}
	return v, err
}

// offer makes the shell complete a flag's value from fixed words.
func offer(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
