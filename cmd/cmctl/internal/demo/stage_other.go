//go:build !linux

package demo

import (
	"context"
	"errors"
	"os/exec"
)

var errNoNamespaces = errors.New("only Linux has network namespaces")

func isolate(*exec.Cmd) (wait func() error, err error) { return nil, errNoNamespaces }

func (*Config) stage(context.Context) error { return errNoNamespaces }
