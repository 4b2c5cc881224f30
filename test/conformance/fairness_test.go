package conformance

import (
	"context"
	"runtime"
	"slices"
	"testing"

	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

func TestStarvedQPsAreServedInTurn(t *testing.T) {
	const qps, messages = 5, 4
	onEachPath(t, func(t *testing.T, p path) {
		pd, cq := transport.NewPD(), transport.NewCQ(0)
		srq, err := pd.NewSRQ(0)
		must(t, err)
		var r *rig
		for rank := range qps {
			r = posting(t, pd, transport.QPConfig{SendCQ: cq, SRQ: srq, RecvWait: patience, Context: rank}).script(p, established())
			r.send(sp.Send(1, nil), sp.Send(2, nil), sp.Send(3, nil), sp.Send(4, nil))
			eventually(t, "the QP to starve", func() bool { return r.qp.Stats().RecvStalls == 1 })
		}
		must(t, srq.PostRecv(make([]transport.RecvWR, qps*messages)...))
		for i := range qps * messages {
			if c := r.next(); c.Err != nil || c.QP.Context() != i%qps {
				t.Fatalf("buffer %d went to QP %v: %v", i, c.QP.Context(), c.Err)
			}
		}
	})
}

// On one core no other goroutine runs until the loop has been preempted, which takes
// far more Polls than are allowed here.
func TestPollAloneMakesProgress(t *testing.T) {
	const posts, polls = 8, 200
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, newCQ := range map[string]func() *transport.CQ{
		"plain": func() *transport.CQ { return transport.NewCQ(0) },
		"busy":  func() *transport.CQ { return transport.NewBusyCQ(0, lull) },
	} {
		sends, receives := newCQ(), newCQ()
		a := blocking(t, nil, transport.QPConfig{SendCQ: sends, RecvCQ: receives})
		b := blocking(t, nil, transport.QPConfig{SendCQ: sends, RecvCQ: receives})
		join(socketPath, a, b)
		var counts []int
		for range 11 {
			must(t, b.qp.PostRecv(make([]transport.RecvWR, posts)...))
			for range posts {
				a.post(transport.SendWR{Flags: transport.Unsignaled})
			}
			n := 0
			for got, out := 0, make([]transport.Completion, posts); got < posts && n <= polls; n++ {
				got += receives.Poll(out)
			}
			counts = append(counts, n)
		}
		if slices.Sort(counts); counts[len(counts)/2] > polls {
			t.Errorf("%s: the posts arrived after these numbers of Polls: %v", name, counts)
		}
	}
}

// Only the first cancellation moves what has arrived, so a message costs linear time.
func TestCancelledRecvCopiesOnce(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := blocking(t, nil, transport.QPConfig{}).script(p, established()), pattern(1, 5000)
		parts := sp.Send(1, data).Split(1000)
		for i, part := range parts[:len(parts)-1] {
			ctx, cancel := context.WithCancel(bounded(t))
			buf := guarded(t, len(data))
			received := background(func() error { _, err := r.qp.Recv(ctx, buf); return err })
			r.hearNothing()
			r.send(part)
			r.settle()
			cancel()
			if wantErr(t, "Recv", <-received, context.Canceled); i > 0 && !pristine(buf) {
				t.Fatalf("call %d had the message so far copied to its buffer", i)
			}
		}
		r.send(parts[len(parts)-1])
		buf := guarded(t, len(data))
		_, err := r.qp.Recv(bounded(t), buf)
		must(t, err)
		wantBytes(t, "message", buf, data)
	})
}
