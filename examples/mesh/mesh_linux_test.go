package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"mesh": run})
	labtest.Main(m)
}

func TestRanksAsProcesses(t *testing.T) {
	host := labtest.NewHost(t, "job")
	addrs := []string{"127.0.0.1:7000", "127.0.0.1:7001", "127.0.0.1:7002"}
	start := func(rank int) (*labtest.Process, *os.File) {
		r, w, err := os.Pipe()
		labtest.Check(t, err)
		defer r.Close()
		t.Cleanup(func() { w.Close() })
		cmd := labtest.RoleCommand("mesh", append([]string{strconv.Itoa(rank)}, addrs...)...)
		cmd.Stdin = r
		p := host.Start(cmd)
		p.Await("listening")
		return p, w
	}
	zero, in0 := start(0)
	fmt.Fprintln(in0, "1 before you started\n7 nobody\nnonsense")
	zero.Await(`(?s)has no peer 7.*does not start with a rank`)
	one, in1 := start(1)
	one.Await(`rank 0 says "before you started"`)

	two, in2 := start(2)
	fmt.Fprintln(in2, "0 hello")
	zero.Await(`rank 2 says "hello"`)
	two.Kill()
	zero.Await(`rank 2 died`)

	fmt.Fprintln(in0, "2 anyone there?\n1 still here")
	zero.Await(`rank 2 has gone`)
	one.Await(`rank 0 says "still here"`)
	fmt.Fprintln(in1, "0 last words")
	in1.Close()
	if out := one.Succeed(); strings.Contains(out, "rank 2") || strings.Contains(out, "died") {
		t.Errorf("rank 1 never spoke to rank 2, but printed:\n%s", out)
	}
	zero.Await(`rank 1 says "last words"\nrank 1 left\n`)
	in0.Close()
	zero.Succeed()
}

// job returns n ranks that listen, and a function that makes them answer.
func job(t *testing.T, n int) (ctx context.Context, ranks []*mesh, serve func()) {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	t.Cleanup(func() { m.Close() })
	addrs, listeners := make([]string, n), make([]*cm.Listener, n)
	for rank := range n {
		listeners[rank], err = m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
		labtest.Check(t, err)
		addrs[rank] = listeners[rank].Addr().String()
		w, err := newMesh(m, rank, addrs)
		labtest.Check(t, err)
		ranks = append(ranks, w)
	}
	return ctx, ranks, func() {
		for rank, w := range ranks {
			go w.serve(ctx, listeners[rank]) //nolint:errcheck // it ends with the test
		}
	}
}

// Nobody answers until all have dialled, so every pair's requests cross. Each
// rank then gets several times more messages than its SRQ has buffers.
func TestEveryPairDialsAtOnce(t *testing.T) {
	const n, each = 8, 200
	ctx, ranks, serve := job(t, n)
	sendAll := func(w *mesh, from, to int) error {
		for i := from; i < to; i++ {
			for rank := range n {
				if rank == w.rank {
					continue
				}
				if err := w.send(ctx, rank, strconv.Itoa(i)); err != nil {
					return err
				}
			}
		}
		return nil
	}
	for _, w := range ranks {
		labtest.Check(t, sendAll(w, 0, 3))
	}
	serve()

	var g errgroup.Group
	for _, w := range ranks {
		heard := make(chan error, 1)
		go func() { // it goes on after the last message, to return credits
			var counts [n]int
			for total := 1; ; total++ {
				got, err := w.next(ctx)
				if err != nil || got.text != strconv.Itoa(counts[got.rank]) {
					heard <- fmt.Errorf("rank %d got %+v, %v after %v", w.rank, got, err, counts)
					return
				}
				if counts[got.rank]++; total == (n-1)*each {
					heard <- nil
				}
			}
		}()
		g.Go(func() error { return sendAll(w, 3, each) })
		g.Go(func() error { return <-heard })
	}
	labtest.Check(t, g.Wait())
}

func TestFailedSetUpIsReportedOnTheCQ(t *testing.T) {
	ctx, ranks, serve := job(t, 2)
	stranger, err := newMesh(ranks[0].m, 2, append(ranks[0].addrs, ""))
	labtest.Check(t, err)
	labtest.Check(t, stranger.send(ctx, 0, "let me in"))
	serve() // only now, or the rejection could come in time to fail the send itself
	got, err := stranger.next(ctx)
	labtest.Check(t, err)
	if got.rank != 0 || !errors.Is(got.died, cmerr.Rejected) {
		t.Errorf("got %+v, want rank 0's rejection", got)
	}
}
