package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/host"
	"github.com/warpcm/warpcm/examples/nvme/internal/target"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const (
	diskSize = 1 << 20
	testNQN  = "disk"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"nvme": run})
	labtest.Main(m)
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %q, want %q", err, want)
	}
}

// A memFile is a file with a page cache: only Sync copies data to durable.
type memFile struct {
	mu            sync.Mutex // guards the fields below
	data, durable []byte
	before        func(call string) error // may delay a call, or fail it
}

func (f *memFile) intercept(before func(call string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.before = before
}

// hold makes the next call of a kind wait until release.
func (f *memFile) hold(t *testing.T, call string) (entered <-chan struct{}, release func()) {
	in, out, first := make(chan struct{}), make(chan struct{}), make(chan struct{}, 1)
	first <- struct{}{}
	f.intercept(func(c string) error {
		if c == call {
			select {
			case <-first:
				close(in)
				<-out
			default:
			}
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(out) })
	t.Cleanup(release)
	return in, release
}

func (f *memFile) do(call string, work func() int) (int, error) {
	f.mu.Lock()
	before := f.before
	f.mu.Unlock()
	if before != nil {
		if err := before(call); err != nil {
			return 0, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return work(), nil
}

// ReadAt and WriteAt panic at an access beyond the end.
func (f *memFile) ReadAt(b []byte, offset int64) (int, error) {
	return f.do("read", func() int { return copy(b, f.data[offset:][:len(b)]) })
}

func (f *memFile) WriteAt(b []byte, offset int64) (int, error) {
	return f.do("write", func() int { return copy(f.data[offset:][:len(b)], b) })
}

func (f *memFile) Sync() error {
	_, err := f.do("sync", func() int { return copy(f.durable, f.data) })
	return err
}

func (f *memFile) contents() (data, durable []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return bytes.Clone(f.data), bytes.Clone(f.durable)
}

// A lab is a listener on loopback, and a manager for both ends.
type lab struct {
	ctx      context.Context
	manager  *cm.Manager
	listener *cm.Listener
	file     *memFile // nil unless the example's target serves the listener
}

func newLab(t testing.TB) *lab {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	t.Cleanup(func() { m.Close() })
	listener, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
	labtest.Check(t, err)
	return &lab{ctx: ctx, manager: m, listener: listener}
}

// startTarget serves a file of random bytes until the test ends.
func startTarget(t testing.TB, config target.Config) *lab {
	l, data := newLab(t), randomBytes(int(cmp.Or(config.Size, diskSize)))
	l.file = &memFile{data: data, durable: bytes.Clone(data)}
	config.NQN, config.Size = testNQN, int64(len(data))
	config.Log = cmp.Or(config.Log, slog.New(slog.NewTextHandler(t.Output(), nil)))
	server, err := target.New(l.file, config)
	labtest.Check(t, err)
	var wg sync.WaitGroup
	wg.Go(func() { _ = server.Serve(t.Context(), l.listener) }) // some tests make Sync fail
	t.Cleanup(wg.Wait)
	return l
}

func (l *lab) tryConnect(t *testing.T, config host.Config) (*host.Controller, error) {
	config.Subsystem = cmp.Or(config.Subsystem, testNQN)
	c, err := host.Connect(l.ctx, l.manager, l.listener.Addr().String(), config)
	if err == nil {
		t.Cleanup(func() { c.Close() })
	}
	return c, err
}

func (l *lab) connect(t *testing.T, config host.Config) (*host.Controller, *host.Namespace) {
	t.Helper()
	c, err := l.tryConnect(t, config)
	labtest.Check(t, err)
	ns, err := c.Namespace(l.ctx, 1)
	labtest.Check(t, err)
	return c, ns
}

// await waits for a value from c, or for it to be closed.
func await[T any](t *testing.T, l *lab, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-l.ctx.Done():
		t.Fatal("waited in vain")
		panic("unreachable")
	}
}

// inBackground calls f in a goroutine.
func inBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}
