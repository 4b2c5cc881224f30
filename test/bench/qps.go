//go:build linux

package main

import (
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// qpsSource is the C program that connects many QPs by number.
//
//go:embed testdata/qps.c
var qpsSource string

// buildQPs compiles that program against this build's C libraries.
func (o options) buildQPs() error {
	cmd := exec.Command("cc", "-O2", "-o", filepath.Join(o.scratch, "qps"),
		"-x", "c", "-", "-x", "none", filepath.Join(o.libraries(false), "libibverbs.so.1"))
	cmd.Stdin = strings.NewReader(qpsSource)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building qps.c: %w\n%s", err, out)
	}
	return nil
}

// qpsArgs returns the arguments of the cmctl that runs each end.
func qpsArgs(t trial) (server, client []string) {
	server = []string{"run", "--embedded", "--", filepath.Join(t.scratch, "qps"), fmt.Sprint(t.QPs), t.port}
	return server, slices.Concat(server, []string{serverIP})
}

// parseQPs reads the number of QPs, and the time that they all took.
func parseQPs(t trial, output string) (load.Sample, error) {
	v, err := lastNumbers(output, 2, 0, 1)
	if err != nil {
		return load.Sample{}, err
	}
	if v[0] != float64(t.QPs) {
		return load.Sample{}, fmt.Errorf("its result is not for %d QPs", t.QPs)
	}
	return load.Sample{Ops: int64(t.QPs), Elapsed: micros(v[1])}, nil
}
