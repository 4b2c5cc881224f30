//go:build !race

// The race detector makes pools drop what they are given.

package transport

import (
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestWarmOperationsAllocateNothing(t *testing.T) {
	ctx := patient(t)
	cq, out := NewCQ(0), make([]Completion, 64)
	a, b := pair(t, QPConfig{}, QPConfig{})
	c, d := pair(t, QPConfig{SendCQ: cq, RecvCQ: cq}, QPConfig{SendCQ: cq, RecvCQ: cq})
	small, large, sink := make([]byte, 64), make([]byte, 1<<20), make([]byte, 1<<20)
	mr, err := b.Register(make([]byte, 1<<20), RemoteRead|RemoteWrite|RemoteAtomic)
	labtest.Check(t, err)
	spare, err := b.Register(small, RemoteRead)
	labtest.Check(t, err)
	remote, list := mr.Remote(), [][]byte{small, small}

	for name, op := range map[string]func(){
		"Send and Recv": func() {
			labtest.Check(t, a.Send(ctx, small))
			_, err := b.Recv(ctx, sink)
			labtest.Check(t, err)
		},
		"Write and Read": func() {
			labtest.Check(t, a.Write(ctx, large, remote))
			labtest.Check(t, a.Read(ctx, sink, remote))
		},
		"FetchAdd": func() {
			_, err := a.Do(ctx, SendWR{Op: FetchAdd, Remote: remote})
			labtest.Check(t, err)
		},
		"Rekey": func() {
			_, err := spare.Rekey(small)
			labtest.Check(t, err)
		},
		"a run of posts": func() {
			const run = 16
			for range run {
				labtest.Check(t, d.PostRecv(RecvWR{Buf: sink}))
				labtest.Check(t, c.PostSend(SendWR{Bufs: list, Flags: Inline}))
			}
			for done := 0; done < 2*run; {
				n, err := cq.Wait(ctx, out)
				labtest.Check(t, err)
				done += n
			}
		},
	} {
		if n := testing.AllocsPerRun(200, op); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}
