// Package python_test runs the Python examples against each other and against
// Go programs.
package python_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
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

// wantResult is for the client's default text.
const wantResult = "5888890 bytes came back in upper case"

func TestMain(m *testing.M) { labtest.Main(m) }

func TestExamples(t *testing.T) {
	if out, err := exec.Command(python, "-c", "import grpc, google.protobuf").CombinedOutput(); err != nil {
		labtest.Unavailable(t, "Debian's python3-grpcio and python3-protobuf are needed: %v: %s", err, out)
	}
	daemon, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")})
	labtest.Check(t, err)
	defer daemon.Close()
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	defer m.Close()
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()

	start := func(t *testing.T, args ...string) *labtest.Process {
		cmd := exec.Command(python, append([]string{"-B", "-u"}, args...)...)
		cmd.Env = append(os.Environ(), "PYTHONPATH=../../python", "WARPCM_SOCKET="+daemon.Socket())
		return labtest.Self(t).Start(cmd)
	}
	pyServer := start(t, "server.py", "127.0.0.1:0")
	port := pyServer.Await(`listening on 127.0.0.1:(\d+)`)[1]

	t.Run("Python to Python", func(t *testing.T) {
		if out := start(t, "client.py", "127.0.0.1:"+port).Succeed(); !strings.Contains(out, wantResult) {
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
		conn, err := m.Dial(ctx, "127.0.0.1:"+port, cm.Params{PD: pd, PrivateData: []byte("upper")})
		labtest.Check(t, err)
		defer conn.Close()
		labtest.Check(t, conn.Send(ctx, name))
		if got, err := conn.RecvMessage(ctx); string(got) != "done" {
			t.Fatalf("got %q, %v; want done", got, err)
		}
		labtest.Check(t, mr.Close())
		if !bytes.Equal(text, want) {
			t.Error("the text did not come back in upper case")
		}
		labtest.Check(t, conn.Close())
	})

	t.Run("Python rejects", func(t *testing.T) {
		_, err := m.Dial(ctx, "127.0.0.1:"+port, cm.Params{})
		if e, _ := errors.AsType[*cmerr.Error](err); e == nil || e.Reject == nil || !bytes.Contains(e.Reject.PrivateData, []byte("the only service")) {
			t.Errorf("got %v, want the server's explanation", err)
		}
	})

	t.Run("Python hears of a stray connection", func(t *testing.T) {
		tcp, err := net.Dial("tcp", "127.0.0.1:"+port)
		labtest.Check(t, err)
		defer tcp.Close()
		_, err = tcp.Write([]byte("GET / HTTP/1.1\r\nHost: example\r\n\r\n"))
		labtest.Check(t, err)
		pyServer.Await("dropped a connection from " + tcp.LocalAddr().String() + ": .")
	})

	t.Run("rping", func(t *testing.T) {
		rpingServer := start(t, "rping.py", "--server", "127.0.0.1:0")
		address := rpingServer.Await(`listening on (\S+)`)[1]
		const want = "ping data: rdma-ping-2: CDEFGHIJKL\n"
		if out := start(t, "rping.py", address, "--size", "24").Succeed(); !strings.HasSuffix(out, want) {
			t.Errorf("the client printed %q, want it to end in %q", out, want)
		}
		rpingServer.Succeed()
	})

	l, err := m.Listen(ctx, "[::1]:0", cm.ListenConfig{})
	labtest.Check(t, err)

	t.Run("Python to Go", func(t *testing.T) {
		client := start(t, "client.py", l.Addr().String())
		req, err := l.Next(ctx)
		labtest.Check(t, err)
		conn, err := req.Accept(ctx, cm.Params{})
		labtest.Check(t, err)
		name, err := conn.RecvMessage(ctx)
		labtest.Check(t, err)
		var region transport.Remote
		labtest.Check(t, region.UnmarshalBinary(name))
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
		client := start(t, "client.py", l.Addr().String(), "--lines", "1")
		req, err := l.Next(ctx)
		labtest.Check(t, err)
		labtest.Check(t, req.Reject([]byte("not today")))
		client.Await(`rejected in phase handshake: .* The server says b'not today'`)
		if status := client.Exit(); status != 1 {
			t.Errorf("the client's exit status is %d, want 1", status)
		}
	})
}
