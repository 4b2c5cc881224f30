//go:build linux

package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// transferSource is the worker of the Python rows.
//
//go:embed testdata/transfer.py
var transferSource string

// findPython returns a maker of commands for a Python that can import this
// checkout's package. Debian's grpcio is only for Debian's own interpreter, which
// may not be the first on the PATH.
var findPython = sync.OnceValues(func() (func(source string) *exec.Cmd, error) {
	root, err := moduleRoot()
	if err != nil {
		return nil, err
	}
	why := errors.New("there is no python3")
	for _, name := range []string{"python3", "/usr/bin/python3"} {
		if _, err := exec.LookPath(name); err != nil {
			continue
		}
		command := func(source string) *exec.Cmd {
			cmd := exec.Command(name, "-c", source)
			cmd.Env = append(cmd.Environ(), "PYTHONPATH="+filepath.Join(root, "python"))
			return cmd
		}
		out, err := command("import warpcm").CombinedOutput()
		if err == nil {
			return command, nil
		}
		said := strings.TrimSpace(string(out))
		why = fmt.Errorf("%s: %s", name, said[strings.LastIndexByte(said, '\n')+1:])
	}
	return nil, why
})
