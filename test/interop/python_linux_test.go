//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// python is Debian's, the only one that sees python3-grpcio.
const python = "/usr/bin/python3"

// testPython runs the Python package's rping against Linux's, in both roles.
func (l *lab) testPython(t *testing.T) {
	if out, err := exec.Command(python, "-c", "import grpc, google.protobuf").CombinedOutput(); err != nil {
		labtest.Unavailable(t, "Debian's python3-grpcio and python3-protobuf are needed: %v: %s", err, out)
	}
	for _, r := range []role{client, server} {
		for _, size := range []int{64, 65535} {
			t.Run(fmt.Sprint(r, "-", size), func(t *testing.T) { l.run(t, pythonRping(r, size), "daemon", ipv4) })
		}
	}
}

// pythonRping is like rping, with examples/python/rping.py in place of cmctl.
func pythonRping(r role, size int) exchange {
	e := rping(r, size)
	e.ours = func(t *testing.T, s side, listening func()) {
		cmd := exec.Command(python, "-B", "../../examples/python/rping.py", s.addr.String(),
			"--count", strconv.Itoa(pings), "--size", strconv.Itoa(size))
		cmd.Env = append(os.Environ(), "PYTHONPATH=../../python", "WARPCM_SOCKET="+s.socket)
		if !e.active {
			cmd.Args = append(cmd.Args, "--server")
		}
		p := s.host.Start(cmd)
		if !e.active {
			p.Await("listening on ")
			listening()
		}
		out := p.Succeed()
		if !e.active { // the server prints a peer's text as a Python literal
			out = strings.NewReplacer(`\\`, `\`, "'", "").Replace(out)
		}
		for n := range pings {
			if !strings.Contains(out, pingText(n, size)+"\n") {
				t.Errorf("rping.py did not print the text of ping %d", n)
			}
		}
	}
	return e
}
