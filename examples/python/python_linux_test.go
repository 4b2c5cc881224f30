// Package python_test runs the Python examples against each other and against
// Go programs.
package python_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// python is Debian's, the only one that sees python3-grpcio.
const python = "/usr/bin/python3"

// wantResult is for the client's default text, which is more than one gRPC message holds.
const wantResult = "5888890 bytes came back in upper case"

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
	if out, err := exec.Command(python, "-c", "import grpc.aio, grpc_tools.protoc").CombinedOutput(); err != nil {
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

func TestExamples(t *testing.T) {
	stubs := compile(t, "grpc_tools")
	daemon, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")})
	labtest.Check(t, err)
	defer daemon.Close()
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	defer m.Close()
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()

	start := func(t *testing.T, args ...string) *labtest.Process {
		cmd := exec.Command(python, append([]string{"-B"}, args...)...)
		cmd.Env = append(os.Environ(), "PYTHONPATH="+stubs, "WARPCM_SOCKET="+daemon.Socket())
		return labtest.Self(t).Start(cmd)
	}
	pyServer := start(t, "server.py", "127.0.0.1:0")
	port := pyServer.Await(`listening on 127.0.0.1:(\d+)`)[1]

	t.Run("Python to Python", func(t *testing.T) {
		if out := start(t, "client.py", "127.0.0.1", port).Succeed(); !strings.Contains(out, wantResult) {
			t.Errorf("the client printed %q", out)
		}
		pyServer.Await(`served 127.0.0.1:\d+: 5888890 bytes`)
	})

	t.Run("Go to Python", func(t *testing.T) {
		text := bytes.Repeat([]byte("from the embedded engine\n"), 250_000)
		want := bytes.ToUpper(text)
		pd := transport.NewPD()
		mr, err := pd.Register(text, transport.RemoteRead|transport.RemoteWrite)
		labtest.Check(t, err)
		name, err := mr.Remote().MarshalBinary()
		labtest.Check(t, err)
		conn, err := m.Dial(ctx, "127.0.0.1:"+port, cm.Params{PD: pd, PrivateData: name})
		labtest.Check(t, err)
		defer conn.Close()
		labtest.Check(t, conn.Send(ctx, make([]byte, 5<<20)))
		if got, err := conn.RecvMessage(ctx); string(got) != "done" {
			t.Fatalf("got %q, %v; want done", got, err)
		}
		labtest.Check(t, mr.Close())
		if !bytes.Equal(text, want) {
			t.Error("the text did not come back in upper case")
		}
		if _, err := conn.RecvMessage(ctx); !errors.Is(err, io.EOF) {
			t.Errorf("the connection ended with %v, want an orderly close", err)
		}
	})

	t.Run("Python rejects", func(t *testing.T) {
		_, err := m.Dial(ctx, "127.0.0.1:"+port, cm.Params{})
		if e, _ := errors.AsType[*cmerr.Error](err); e == nil || e.Reject == nil || !bytes.Contains(e.Reject.PrivateData, []byte("name a region")) {
			t.Errorf("got %v, want the server's explanation", err)
		}
	})

	t.Run("Python hears of a stray connection", func(t *testing.T) {
		tcp, err := net.Dial("tcp", "127.0.0.1:"+port)
		labtest.Check(t, err)
		defer tcp.Close()
		_, err = tcp.Write([]byte("GET / HTTP/1.1\r\nHost: example\r\n\r\n"))
		labtest.Check(t, err)
		pyServer.Await("dropped " + tcp.LocalAddr().String() + ": .")
	})

	l, err := m.Listen(ctx, "[::1]:0", cm.ListenConfig{})
	labtest.Check(t, err)
	goPort := strconv.Itoa(int(l.Addr().Port()))

	t.Run("Python to Go", func(t *testing.T) {
		client := start(t, "client.py", "::1", goPort)
		req, err := l.Next(ctx)
		labtest.Check(t, err)
		var region transport.Remote
		labtest.Check(t, region.UnmarshalBinary(req.PrivateData()))
		conn, err := req.Accept(ctx, cm.Params{})
		labtest.Check(t, err)
		if got, err := conn.RecvMessage(ctx); string(got) != "ready" {
			t.Fatalf("got %q, %v; want ready", got, err)
		}
		text := make([]byte, region.Length)
		labtest.Check(t, conn.Read(ctx, text, region))
		labtest.Check(t, conn.Write(ctx, bytes.ToUpper(text), region))
		labtest.Check(t, conn.Send(ctx, []byte("done")))
		labtest.Check(t, conn.Close())
		if out := client.Succeed(); !strings.Contains(out, wantResult) {
			t.Errorf("the client printed %q", out)
		}
	})

	t.Run("Go rejects", func(t *testing.T) {
		client := start(t, "client.py", "::1", goPort, "--lines", "1")
		req, err := l.Next(ctx)
		labtest.Check(t, err)
		labtest.Check(t, req.Reject([]byte("not today")))
		client.Await(`CODE_REJECTED in PHASE_HANDSHAKE: .* the peer says b'not today'`)
		if status := client.Exit(); status != 1 {
			t.Errorf("the client's exit status is %d, want 1", status)
		}
	})
}
