// Package grpc_test compiles the API as a user of another language would, and
// runs the example on the result.
package grpc_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// python is Debian's, the only one that sees python3-grpcio.
const python = "/usr/bin/python3"

func TestMain(m *testing.M) { labtest.Main(m) }

// compilers are the two ways that Debian offers to compile the API for Python.
var compilers = map[string]func(t *testing.T, out string) *exec.Cmd{
	"grpc_tools": func(_ *testing.T, out string) *exec.Cmd {
		return exec.Command(python, "-m", "grpc_tools.protoc", "--python_out="+out, "--grpc_python_out="+out)
	},
	"protoc": func(t *testing.T, out string) *exec.Cmd {
		return exec.Command(labtest.Program(t, "protoc"), "--python_out="+out)
	},
}

func compile(t *testing.T, compiler string) (dir string) {
	if out, err := exec.Command(python, "-c", "import grpc, grpc_tools.protoc").CombinedOutput(); err != nil {
		labtest.Unavailable(t, "Debian's python3-grpcio and python3-grpc-tools are needed: %v: %s", err, out)
	}
	protos, err := filepath.Glob("../../api/warpcm/v1/*.proto")
	labtest.Check(t, err)
	dir = t.TempDir()
	cmd := compilers[compiler](t, dir)
	cmd.Args = append(append(cmd.Args, "-I../../api"), protos...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return dir
}

func TestDebiansProtocCompilesTheAPI(t *testing.T) {
	_, err := os.Stat(filepath.Join(compile(t, "protoc"), "warpcm/v1/service_pb2.py"))
	labtest.Check(t, err)
}

func TestClient(t *testing.T) {
	stubs := compile(t, "grpc_tools")
	daemon, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")})
	labtest.Check(t, err)
	defer daemon.Close()
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	defer m.Close()
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	l, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
	labtest.Check(t, err)

	start := func() (*labtest.Process, *cm.Request) {
		cmd := exec.Command(python, "-B", "client.py", daemon.Socket(), l.Addr().String(), "hello")
		cmd.Env = append(os.Environ(), "PYTHONPATH="+stubs)
		client := labtest.Self(t).Start(cmd)
		req, err := l.Next(ctx)
		labtest.Check(t, err)
		return client, req
	}

	client, req := start()
	conn, err := req.Accept(ctx, cm.Params{})
	labtest.Check(t, err)
	got, err := conn.RecvMessage(ctx)
	labtest.Check(t, err)
	labtest.Check(t, conn.Send(ctx, append(got, " to you"...)))
	labtest.Check(t, conn.Close())
	if out := client.Succeed(); !strings.Contains(out, "the peer says b'hello to you'") {
		t.Errorf("the client printed %q", out)
	}

	client, req = start()
	labtest.Check(t, req.Reject(nil))
	client.Await("CODE_REJECTED in PHASE_HANDSHAKE: ")
	if status := client.Exit(); status != 1 {
		t.Errorf("the exit status after a rejection is %d, want 1", status)
	}
}
