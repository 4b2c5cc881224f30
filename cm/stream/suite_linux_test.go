package stream_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"write and exit": writeAndExit, "digest": printDigest})
	labtest.Main(m)
}

// A rig is one test's manager. The test fails if it leaves a goroutine or a descriptor.
type rig struct {
	*testing.T
	m   *cm.Manager
	ctx context.Context
}

func openRig(t *testing.T, open func(context.Context) (*cm.Manager, error)) *rig {
	labtest.CheckLeaks(t)
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	m, err := open(ctx)
	labtest.Check(t, err)
	t.Cleanup(func() { m.Close() })
	return &rig{t, m, ctx}
}

func newRig(t *testing.T) *rig {
	return openRig(t, func(context.Context) (*cm.Manager, error) { return cm.Open(cm.Config{}) })
}

// bothManagers runs f on a manager from cm.Open, and on one from client.Open.
func bothManagers(t *testing.T, f func(r *rig)) {
	t.Run("embedded", func(t *testing.T) { f(newRig(t)) })
	t.Run("daemon", func(t *testing.T) {
		f(openRig(t, func(ctx context.Context) (*cm.Manager, error) {
			s, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")})
			labtest.Check(t, err)
			t.Cleanup(func() { s.Close() })
			return client.Open(ctx, client.Config{Socket: s.Socket()})
		}))
	})
}

func (r *rig) ok(err error) {
	r.Helper()
	labtest.Check(r, err)
}

// fails checks that err is a net.Error with our cause inside.
func (r *rig) fails(err error, code cmerr.Code, text string) {
	r.Helper()
	_, isNet := err.(net.Error) //nolint:errorlint // callers of a net.Conn assert this way
	cause, ok := errors.AsType[*cmerr.Error](err)
	if !isNet || !ok || cause.Code != code || !strings.Contains(err.Error(), text) || errors.Is(err, io.EOF) {
		r.Fatalf("got %T %q, want a net.Error with the code %s and %q", err, err, code, text)
	}
}

func (r *rig) listen(cfg stream.Config) *stream.Listener {
	r.Helper()
	l, err := stream.Listen(r.ctx, r.m, "127.0.0.1:0", cfg)
	r.ok(err)
	r.Cleanup(func() { l.Close() })
	return l
}

func (r *rig) dial(address net.Addr, cfg stream.Config) *stream.Conn {
	r.Helper()
	c, err := stream.Dial(r.ctx, r.m, address.String(), cfg)
	r.ok(err)
	return r.bounded(c)
}

func (r *rig) accept(l *stream.Listener) *stream.Conn {
	r.Helper()
	c, err := l.AcceptStream()
	r.ok(err)
	return r.bounded(c)
}

// bounded makes c's calls fail rather than hang, and ends it with the test.
func (r *rig) bounded(c *stream.Conn) *stream.Conn {
	stop := context.AfterFunc(r.ctx, c.Abort)
	r.Cleanup(func() {
		stop()
		c.Abort()
	})
	return c
}

func (r *rig) pair(cfg stream.Config) (dialled, accepted *stream.Conn) {
	r.Helper()
	l := r.listen(cfg)
	defer l.Close()
	return r.dial(l.Addr(), cfg), r.accept(l)
}

func (r *rig) write(c net.Conn, b []byte) {
	r.Helper()
	if n, err := c.Write(b); n != len(b) || err != nil {
		r.Fatalf("Write of %d bytes gave %d, %v", len(b), n, err)
	}
}

// readToEOF checks that the rest of the stream is want.
func (r *rig) readToEOF(c io.Reader, want []byte) {
	r.Helper()
	if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, want) {
		r.Fatalf("read %d bytes and %v, want the %d that were written", len(got), err, len(want))
	}
}

// noise returns the same n bytes in every process.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func background(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}
