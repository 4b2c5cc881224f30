package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func start(t *testing.T, stdin *os.File, args ...string) *labtest.Process {
	cmd := labtest.RoleCommand("nvme", args...)
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0") // or each exit takes a second
	if stdin != nil {
		cmd.Stdin = stdin
	}
	return labtest.Self(t).Start(cmd)
}

func tempFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	labtest.Check(t, os.WriteFile(path, data, 0o600))
	return path
}

func wantFile(t *testing.T, path string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s has the wrong %d bytes; error: %v", path, len(got), err)
	}
}

func startServe(t *testing.T, path string, flags ...string) (*labtest.Process, string) {
	p := start(t, nil, append(append([]string{"serve"}, flags...), "127.0.0.1:0", path)...)
	return p, p.Await(`listening on (\S+) `)[1]
}

func TestCommands(t *testing.T) {
	want, data := randomBytes(diskSize), randomBytes(200_001)
	disk, input, output := tempFile(t, want), tempFile(t, data), tempFile(t, nil)
	server, addr := startServe(t, disk, "-block-size", "4K")
	if out := start(t, nil, "identify", addr).Succeed(); !strings.Contains(out, "namespace 1  1048576 bytes in blocks of 4096\n") {
		t.Errorf("identify printed:\n%s", out)
	}

	stdin, err := os.Open(input)
	labtest.Check(t, err)
	defer stdin.Close()
	start(t, stdin, "write", "-offset", "512K", "-fua", addr).Succeed()
	start(t, nil, "write", "-offset", "3", "-depth", "2", addr, input).Succeed()
	copy(want[512<<10:], data)
	copy(want[3:], data)
	wantFile(t, disk, want)

	start(t, nil, "read", addr, output).Succeed()
	wantFile(t, output, want)
	if out := start(t, nil, "read", "-offset", "3", "-length", "200001", addr).Succeed(); out != string(data) {
		t.Errorf("read printed the wrong %d bytes", len(out))
	}
	labtest.Check(t, server.Signal(os.Interrupt))
	if server.Succeed(); strings.Contains(server.Stderr(), "WARN") {
		t.Errorf("the target logged:\n%s", server.Stderr())
	}
}

func TestMistakesAreExplained(t *testing.T) {
	data := randomBytes(4096)
	disk, file := tempFile(t, data), tempFile(t, data)
	_, addr := startServe(t, disk, "-read-only")
	for want, args := range map[string][]string{
		"usage:":                           {},
		`no command "copy"`:                {"copy"},
		"usage: nvme serve":                {"serve", addr},
		"go before the address":            {"read", addr, "-depth=1"},
		"want a number of bytes":           {"read", "-offset", "9999999T", addr},
		"depth must be from 1 to 1024":     {"read", "-depth", "65536", addr},
		"is no NQN":                        {"identify", "-nqn", "", addr},
		"0x182): the subsystem's NQN":      {"identify", "-nqn", "other", addr},
		"invalid namespace or format":      {"read", "-namespace", "2", addr, file},
		"4097 bytes at offset 0 do not":    {"read", "-length", "4097", addr, file},
		"4096 bytes at offset 1 do not":    {"write", "-offset", "1", addr, file},
		"write protected (NVMe status":     {"write", addr, file},
		"no such file":                     {"write", addr, file + "2"},
		"less than a block":                {"serve", addr, tempFile(t, data[:511])},
		"neither a file nor a device":      {"serve", addr, t.TempDir()},
		"512, 1024, 2048 or 4096, not 520": {"serve", "-block-size", "520", addr, disk},
	} {
		wantError(t, run(args), want)
	}
	wantFile(t, file, data)
}

func TestBlockedWriteEnds(t *testing.T) {
	stdin, w, err := os.Pipe()
	labtest.Check(t, err)
	defer stdin.Close()
	defer w.Close()
	server, addr := startServe(t, tempFile(t, make([]byte, 4096)))

	interrupted := start(t, stdin, "write", addr)
	server.Await("controller=1")
	labtest.Check(t, interrupted.Signal(os.Interrupt))
	orphan := start(t, stdin, "write", addr)
	server.Await("controller=2")
	if interrupted.Exit() != 1 {
		t.Errorf("after an interrupt the host said %q", interrupted.Stderr())
	}
	labtest.Check(t, server.Signal(syscall.SIGKILL))
	if orphan.Exit() != 1 || !strings.Contains(orphan.Stderr(), addr) {
		t.Errorf("after the target's death the host said %q", orphan.Stderr())
	}
}
