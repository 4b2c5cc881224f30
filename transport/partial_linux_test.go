package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A testBudget lends up to limit bytes.
type testBudget struct {
	limit      int64
	used, peak atomic.Int64
}

func (b *testBudget) Borrow(n int) bool {
	used := b.used.Add(int64(n))
	if used > b.limit {
		b.Return(n)
		return false
	}
	b.peak.Store(max(b.peak.Load(), used))
	return true
}

func (b *testBudget) Return(n int) { b.used.Add(int64(-n)) }

// holdingPair connects a QP for blocking calls to one that has a CQ and holds messages.
func holdingPair(t *testing.T, budget Budget) (ctx context.Context, sender, receiver *QP, cq *CQ) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	check(err)
	far, err := l.Accept()
	check(err)
	cq = NewCQ(0)
	sender, err = NewPD().NewQP(QPConfig{Budget: budget})
	check(err)
	receiver, err = NewPD().NewQP(QPConfig{RecvCQ: cq, HoldMessages: true, EarlyBytes: 100 << 10, Budget: budget})
	check(err)
	check(sender.Start(near, Handover{CRC: true, IRD: 1, ORD: 1}))
	check(receiver.Start(far, Handover{CRC: true, IRD: 1, ORD: 1, Passive: true}))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(func() { cancel(); sender.Abort(nil); receiver.Abort(nil) })
	return ctx, sender, receiver, cq
}

func nextCompletion(ctx context.Context, t *testing.T, cq *CQ) Completion {
	var c [1]Completion
	if _, err := cq.Wait(ctx, c[:]); err != nil {
		t.Fatal(err)
	}
	return c[0]
}

func TestPartialAndWithdrawnReceivesLoseNothing(t *testing.T) {
	for _, limit := range []int64{0, 300 << 10, 1 << 30} {
		t.Run(fmt.Sprint("a budget of ", limit), func(t *testing.T) {
			budget := &testBudget{limit: limit}
			ctx, sender, receiver, cq := holdingPair(t, budget)
			random := rand.New(rand.NewPCG(uint64(limit), 1))
			size := func(bits int) int { return random.IntN(1 << random.IntN(bits)) }
			all := make([]byte, 1<<20)
			_, _ = rand.NewChaCha8([32]byte{}).Read(all)
			messages := make([][]byte, 400)
			for i := range messages {
				messages[i] = all[i:][:size(20)]
			}
			go func() {
				for _, m := range messages {
					_ = sender.Send(ctx, m) // the receiver would miss it
				}
			}()
			buf := make([]byte, 1<<18)
			for i, want := range messages {
				var got []byte
				for whole := false; !whole; {
					if err := receiver.PostRecv(RecvWR{ID: 7, Buf: buf[:size(19)], Partial: true}); err != nil {
						t.Fatal(err)
					}
					withdrawn := random.IntN(3) == 0 && receiver.WithdrawRecv(7)
					c := nextCompletion(ctx, t, cq)
					if c.Err != nil || c.Withdrawn != withdrawn {
						t.Fatalf("message %d: got %+v, and withdrawn is %v", i, c, withdrawn)
					}
					got, whole = append(got, buf[:c.Len]...), !c.More && !c.Withdrawn
				}
				if !bytes.Equal(got, want) {
					t.Fatalf("message %d: got %d bytes that differ from the %d sent", i, len(got), len(want))
				}
			}
			if err := errors.Join(sender.Close(), receiver.Close()); err != nil || budget.used.Load() != 0 || (budget.peak.Load() > 0) != (limit > 0) {
				t.Errorf("the close gave %v; %d bytes are still lent, after a peak of %d", err, budget.used.Load(), budget.peak.Load())
			}
		})
	}
}

func TestTheRestOfAMessageMustFitAnOrdinaryReceive(t *testing.T) {
	for _, held := range []bool{false, true} {
		ctx, sender, receiver, cq := holdingPair(t, nil)
		send := func() {
			if err := errors.Join(sender.Send(ctx, []byte("0123456789")), sender.Read(ctx, nil, Remote{})); held && err != nil {
				t.Fatal(err)
			}
		}
		if held {
			send()
		}
		first := make([]byte, 4)
		if err := receiver.PostRecv(RecvWR{Buf: first, Partial: true}, RecvWR{Buf: make([]byte, 5)}); err != nil {
			t.Fatal(err)
		}
		if !held {
			send()
		}
		if c := nextCompletion(ctx, t, cq); !c.More || string(first) != "0123" {
			t.Errorf("got %+v and %q", c, first)
		}
		if err := nextCompletion(ctx, t, cq).Err; !errors.Is(err, cmerr.Terminated) || !strings.Contains(err.Error(), "10 bytes met a receive of 9") {
			t.Errorf("got %v", err)
		}
	}
}

func TestABlockingReceiveTakesTheRestOfAMessage(t *testing.T) {
	ctx, sender, receiver, cq := holdingPair(t, nil)
	if err := errors.Join(sender.Send(ctx, []byte("0123456789")), sender.Read(ctx, nil, Remote{}), receiver.PostRecv(RecvWR{Buf: make([]byte, 4), Partial: true})); err != nil {
		t.Fatal(err)
	}
	nextCompletion(ctx, t, cq)
	if rest, err := receiver.RecvMessage(ctx); string(rest) != "456789" {
		t.Errorf("got %q, %v", rest, err)
	}
}
