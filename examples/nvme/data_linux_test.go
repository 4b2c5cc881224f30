package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/examples/nvme/internal/host"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/examples/nvme/internal/target"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestCopies(t *testing.T) {
	for _, tt := range []struct{ block, depth, transfer int }{
		{512, 1, 0}, {512, 1024, 5000}, {4096, 7, 8 << 20},
	} {
		t.Run(fmt.Sprint(tt), func(t *testing.T) {
			l := startTarget(t, target.Config{BlockSize: tt.block})
			c, ns := l.connect(t, host.Config{Depth: tt.depth, MaxTransfer: tt.transfer})
			want, _ := l.file.contents()
			for _, r := range [][2]int{{0, diskSize}, {0, 0}, {5, 1}, {4095, 2}, {8192, 4096}, {777, 300_001}, {diskSize - 9, 9}, {diskSize, 0}} {
				offset, data := r[0], randomBytes(r[1])
				copy(want[offset:], data)
				n, err := ns.CopyFrom(l.ctx, iotest.HalfReader(bytes.NewReader(data)), int64(offset), 0)
				if got, _ := l.file.contents(); err != nil || n != int64(len(data)) || !bytes.Equal(got, want) {
					t.Fatalf("writing %v gave %d and %v, or the wrong file", r, n, err)
				}
				var got bytes.Buffer
				if err := ns.CopyTo(l.ctx, &got, int64(offset), n); err != nil || !bytes.Equal(got.Bytes(), data) {
					t.Fatalf("reading %v gave %v, or the wrong bytes", r, err)
				}
			}
			labtest.Check(t, c.Close())
			if _, durable := l.file.contents(); !bytes.Equal(durable, want) {
				t.Error("the shutdown left writes in the cache")
			}
			if err := ns.Flush(l.ctx); !errors.Is(err, host.ErrClosed) {
				t.Errorf("a command after Close gave %v", err)
			}
		})
	}
}

func TestCopiesFail(t *testing.T) {
	l := startTarget(t, target.Config{})
	_, ns := l.connect(t, host.Config{MaxTransfer: 4096, Depth: 4})
	_, err := ns.CopyFrom(l.ctx, bytes.NewReader(make([]byte, 11)), diskSize-10, 0)
	wantError(t, err, "its first 10 bytes were written")
	_, err = ns.CopyFrom(l.ctx, iotest.ErrReader(io.ErrUnexpectedEOF), 0, 0)
	wantError(t, err, "unexpected EOF")
	r, w := io.Pipe()
	r.Close()
	wantError(t, ns.CopyTo(l.ctx, w, 0, diskSize), "closed pipe")
	wantError(t, ns.CopyTo(l.ctx, io.Discard, 1<<63-1, 1<<63-1), "do not fit")
	wantError(t, ns.Read(l.ctx, make([]byte, 512), 1), "not whole blocks")

	l.file.intercept(func(string) error { return errors.New("the disk is on fire") })
	wantError(t, ns.CopyTo(l.ctx, io.Discard, 0, diskSize), "Read at block 0: unrecovered read error (NVMe status 0x281)")
	if n, err := ns.CopyFrom(l.ctx, bytes.NewReader(make([]byte, diskSize)), 0, 0); n != 0 || !errors.Is(err, nvmf.WriteFault) {
		t.Errorf("writing to a broken file gave %d and %v", n, err)
	}
	l.file.intercept(nil)
	labtest.Check(t, ns.Read(l.ctx, make([]byte, 512), 0)) // none of that ended the association
}

func TestHostsWorkSideBySide(t *testing.T) {
	const hosts, writers, share = 2, 4, diskSize / 8
	l, want := startTarget(t, target.Config{}), randomBytes(diskSize)
	var g errgroup.Group
	for h := range hosts {
		_, ns := l.connect(t, host.Config{Depth: 3, MaxTransfer: 8192})
		for w := range writers {
			offset := (h*writers + w) * share
			g.Go(func() error { return ns.Write(l.ctx, want[offset:][:share], int64(offset), 0) })
		}
	}
	labtest.Check(t, g.Wait())
	if got, _ := l.file.contents(); !bytes.Equal(got, want) {
		t.Error("the file has the wrong bytes")
	}
}

func TestAcknowledgedOnlyAfterSync(t *testing.T) {
	data := randomBytes(8192)
	for name, command := range map[string]func(context.Context, *host.Controller, *host.Namespace) error{
		"flush": func(ctx context.Context, _ *host.Controller, ns *host.Namespace) error {
			return errors.Join(ns.Write(ctx, data, 0, 0), ns.Flush(ctx))
		},
		"FUA": func(ctx context.Context, _ *host.Controller, ns *host.Namespace) error {
			return ns.Write(ctx, data, 0, nvmf.FUA)
		},
		"shutdown": func(ctx context.Context, c *host.Controller, ns *host.Namespace) error {
			return errors.Join(ns.Write(ctx, data, 0, 0), c.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := startTarget(t, target.Config{})
			c, ns := l.connect(t, host.Config{})
			_, other := l.connect(t, host.Config{})
			entered, release := l.file.hold(t, "sync")
			done := inBackground(func() error { return command(l.ctx, c, ns) })
			await(t, l, entered)
			for range 20 { // an early response would have arrived by the end of these
				labtest.Check(t, other.Read(l.ctx, make([]byte, 512), 0))
			}
			if len(done) > 0 {
				t.Fatal("the command completed before Sync did")
			}
			release()
			labtest.Check(t, await(t, l, done))
			if _, durable := l.file.contents(); !bytes.HasPrefix(durable, data) {
				t.Error("the write is not durable")
			}
		})
		t.Run(name+" fails for good", func(t *testing.T) {
			l := startTarget(t, target.Config{})
			for _, before := range []func(string) error{failSync, nil} {
				l.file.intercept(before)
				c, ns := l.connect(t, host.Config{})
				if err := command(l.ctx, c, ns); !errors.Is(err, nvmf.WriteFault) {
					t.Errorf("got %v, want a write fault", err)
				}
			}
		})
	}
}

func failSync(call string) error {
	if call == "sync" {
		return errors.New("writeback failed")
	}
	return nil
}

func TestOldWriteCannotOvertakeAReconnect(t *testing.T) {
	l := startTarget(t, target.Config{})
	_, ns := l.connect(t, host.Config{})
	entered, release := l.file.hold(t, "write")
	ctx, giveUp := context.WithCancel(l.ctx)
	old := inBackground(func() error { return ns.Write(ctx, randomBytes(512), 0, 0) })
	await(t, l, entered)
	giveUp()
	wantError(t, await(t, l, old), "context canceled")

	_, err := l.tryConnect(t, host.Config{Timeout: 300 * time.Millisecond})
	if err == nil {
		t.Error("a new controller became ready while the old one's write was under way")
	}
	release()
	l.connect(t, host.Config{})
}

func TestHostKeepsTheControllerAlive(t *testing.T) {
	t.Parallel()
	const keepAlive = 2 * time.Second
	l := startTarget(t, target.Config{})
	_, ns := l.connect(t, host.Config{KeepAlive: keepAlive})

	// A controller that came later, and gets no Keep Alive, shows that the time is up.
	admin, id := l.rawController(t, keepAlive)
	io := l.rawIO(t, id, 1)
	await(t, l, admin.conn.Done())
	await(t, l, io.conn.Done())
	labtest.Check(t, ns.Flush(l.ctx))
}
