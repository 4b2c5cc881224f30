package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// hastily runs call with a context that is cancelled at a random moment of the
// next half millisecond, and reports whether that cut the call short.
func hastily(random *rand.Rand, call func(context.Context) error) (cut bool, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(time.Duration(random.Int64N(1<<random.IntN(20))), cancel).Stop()
	if err = call(ctx); errors.Is(err, context.Canceled) {
		return true, nil
	}
	return false, err
}

// An attic keeps the buffers of calls that have returned. Each is overwritten
// as it comes in, which shows the race detector any later use by the engine.
type attic [][]byte

func (a *attic) keep(buf []byte) {
	for rest, block := buf, bytes.Repeat([]byte{untouched}, 4096); len(rest) > 0; {
		rest = rest[copy(rest, block):]
	}
	*a = append(*a, buf)
}

func (a *attic) check(t testing.TB) {
	t.Helper()
	for i, buf := range *a {
		if !pristine(buf) {
			t.Fatalf("buffer %d of %d changed after its call had returned", i, len(*a))
		}
	}
}

func TestCancelledRecvLosesNothing(t *testing.T) {
	const messages, largest = 300, 20_000
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{}).script(p, established())
		message := func(i uint64) []byte { return pattern(i, int(i*7919%largest)) }
		// The peer pauses inside messages, so that calls are cancelled there.
		pace := rand.New(rand.NewPCG(1, 1))
		r.peer.Split = func(left int) int {
			time.Sleep(time.Duration(pace.IntN(200)) * time.Microsecond)
			return pace.IntN(largest)
		}
		sent := background(func() error {
			for i := range uint64(messages) {
				if err := r.peer.Send(sp.Send(uint32(i+1), message(i)).Split(1424)...); err != nil {
					return err
				}
			}
			return nil
		})

		var old attic
		random, deadline := rand.New(rand.NewPCG(1, 2)), time.Now().Add(patience)
		for i := uint64(0); i < messages; {
			var got []byte
			buf := make([]byte, largest)
			cut, err := hastily(random, func(ctx context.Context) (err error) {
				if random.IntN(4) == 0 {
					got, err = r.qp.RecvMessage(ctx)
					return err
				}
				n, err := r.qp.Recv(ctx, buf)
				got = buf[:n]
				return err
			})
			must(t, err)
			if !cut {
				wantBytes(t, fmt.Sprint("message ", i), got, message(i))
				i++
			}
			old.keep(buf)
			if len(old) > 2000 { // bounds memory where the peer is starved of time
				old.check(t)
				old = old[1000:]
			}
			if time.Now().After(deadline) {
				t.Fatalf("only %d messages arrived", i)
			}
		}
		must(t, <-sent)
		old.check(t)
	})
}

func TestCancelledRecvMidMessage(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{}).script(p, established())
		data, buf := pattern(1, 100), guarded(t, 100)
		ctx, cancel := context.WithCancel(t.Context())
		received := background(func() error { _, err := r.qp.Recv(ctx, buf); return err })
		r.hearNothing()
		parts := sp.Send(1, data).Split(50)
		r.send(parts[0])
		r.settle()
		cancel()
		wantErr(t, "Recv", await(t, "Recv", received), context.Canceled)

		var old attic
		old.keep(buf)
		r.send(parts[1])
		got, err := r.qp.RecvMessage(bounded(t))
		must(t, err)
		wantBytes(t, "message", got, data)
		old.check(t)
	})
}

func TestCancelledReadIsDiscarded(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		a, b := pair(t, p, blocking)
		data := pattern(2, 100_000)
		remote := register(t, b.pd, data, transport.RemoteRead).Remote()
		var old attic
		random := rand.New(rand.NewPCG(2, 2))
		for range 500 {
			offset := random.IntN(len(data))
			buf := make([]byte, len(data)-offset)
			cut, err := hastily(random, func(ctx context.Context) error { return a.qp.Read(ctx, buf, remote.Slice(offset, len(buf))) })
			must(t, err)
			if !cut {
				wantBytes(t, "Read", buf, data[offset:])
			}
			old.keep(buf)
		}
		must(t, a.qp.Read(bounded(t), nil, remote)) // after every earlier response
		old.check(t)
	})
}

func TestCancelledReadReleasesWhatIsBehindIt(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		ctx, cancel := context.WithCancel(bounded(t))
		read := background(func() error { return r.qp.Read(ctx, make([]byte, 1), anywhere) })
		r.hearRead(1)
		r.post(transport.SendWR{ID: 7})
		r.hear(sp.Send(1, nil))
		r.expectNone()
		cancel()
		wantErr(t, "Read", await(t, "the Read", read), context.Canceled)
		r.expect(transport.Completion{ID: 7})
	})
}

// Exactly the Sends that returned nil arrive. One that is cancelled when partly
// sent ends the connection, and then a prefix of them does.
func TestCancelledSendIsAllOrNothing(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		random, data := rand.New(rand.NewPCG(3, 3)), pattern(3, 1<<20)
		for round := range 20 {
			a, b := pair(t, p, blocking)
			ctx := bounded(t)
			var arrived, sent []int
			received := background(func() error {
				for {
					message, err := b.qp.RecvMessage(ctx)
					if err != nil {
						return err
					}
					if !bytes.Equal(message, data[:len(message)]) {
						return errors.New("a message holds bytes written after Send had returned")
					}
					arrived = append(arrived, len(message))
				}
			})
			for i := 0; i < 50 && a.qp.Err() == nil; i++ {
				buf := bytes.Clone(data[:random.IntN(2<<round)])
				cut, err := hastily(random, func(ctx context.Context) error { return a.qp.Send(ctx, buf) })
				if !cut && err == nil {
					sent = append(sent, len(buf))
				}
				clear(buf)
			}
			broken := a.qp.Err() != nil
			_ = a.qp.Close() // may repeat why it broke
			// Only a socket can be reset; any other stream just ends.
			if err := <-received; !broken || !errors.Is(err, cmerr.Reset) {
				wantErr(t, "the receiver", err, io.EOF)
			}
			if broken {
				sent = sent[:min(len(sent), len(arrived))]
			}
			if fmt.Sprint(arrived) != fmt.Sprint(sent) {
				t.Fatalf("messages of these sizes arrived:\n%v\nthese were sent:\n%v", arrived, sent)
			}
		}
	})
}

func TestCancelledSendBehindStalledPeer(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), make([]byte, overSocketBuffers)
		hurried := func(b []byte) error {
			ctx, cancel := context.WithTimeout(t.Context(), 10*lull)
			defer cancel()
			return r.qp.Send(ctx, b)
		}
		r.post(transport.SendWR{Op: transport.Write, Buf: data, Remote: anywhere})
		wantErr(t, "a Send that never began", hurried([]byte("dropped")), context.DeadlineExceeded)
		r.post(transport.SendWR{Op: transport.Send, Buf: []byte("kept")})
		for last := false; !last; {
			s, err := r.peer.Recv()
			must(t, err)
			last = s.Last
		}
		r.hear(sp.Send(1, []byte("kept")))

		wantErr(t, "a Send that was partly sent", hurried(data), context.DeadlineExceeded)
		data[len(data)-1]++
		if err := r.ended(); errors.Is(err, io.EOF) {
			t.Errorf("the QP ended with %v", err)
		}
	})
}

func TestConcurrentBlockingCalls(t *testing.T) {
	const workers, rounds = 8, 100
	onEachPath(t, func(t *testing.T, p path) {
		a, b := pair(t, p, blocking)
		remote := register(t, b.pd, guarded(t, workers*5000), allAccess).Remote()
		ctx, arrived := bounded(t), make(chan uint64, workers*rounds)
		var results []<-chan error
		for w := range workers {
			results = append(results, background(func() error {
				mine, back := remote.Slice(w*5000, 5000), make([]byte, 5000)
				for i := range rounds {
					id := uint64(w*rounds + i)
					data := pattern(id, 5000)
					err := errors.Join(a.qp.Write(ctx, data, mine), a.qp.Read(ctx, back, mine), a.qp.Send(ctx, binary.BigEndian.AppendUint64(nil, id)))
					if err != nil || !bytes.Equal(back, data) {
						return errors.Join(fmt.Errorf("round %d did not read back what it wrote", id), err)
					}
				}
				return nil
			}), background(func() error {
				buf := make([]byte, 8)
				for range rounds {
					if _, err := b.qp.Recv(ctx, buf); err != nil {
						return err
					}
					arrived <- binary.BigEndian.Uint64(buf)
				}
				return nil
			}))
		}
		for _, result := range results {
			must(t, <-result)
		}
		seen := map[uint64]bool{}
		for range workers * rounds {
			seen[<-arrived] = true
		}
		if len(seen) != workers*rounds {
			t.Errorf("%d distinct messages arrived, want %d", len(seen), workers*rounds)
		}
	})
}

func TestBlockingCallsStayOffTheCQ(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, ctx := newRig(t, p), bounded(t)
		r.postRecv(1, 8)
		r.post(transport.SendWR{ID: 2, Op: transport.Send, Buf: []byte("posted")})
		must(t, r.qp.Send(ctx, []byte("called")))
		r.hear(sp.Send(1, []byte("posted")), sp.Send(2, []byte("called")))
		r.expect(transport.Completion{ID: 2, Op: transport.Send, Len: 6})

		r.send(sp.Send(1, []byte("first")), sp.Send(2, []byte("second")))
		got, err := r.qp.RecvMessage(ctx)
		must(t, err)
		wantBytes(t, "message", got, []byte("second"))
		r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: 5})
		r.expectNone()
	})
}

// The message has arrived whole before a receive turns out to be too short.
func TestEarlyMessageTooLongTerminates(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{}).script(p, established())
		message := sp.Send(1, junk(9))
		r.send(message)
		r.settle()
		_, err := r.qp.Recv(bounded(t), guarded(t, 8))
		wantCause(t, err, sp.Cause{1, 2, 5}, false)
		wantHeaders(t, r.terminated(sp.Cause{1, 2, 5}), &message, false)
	})
}

func TestMessageOverLimitTerminates(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{MaxMessage: 1000}).script(p, established())
		r.send(append(sp.Send(1, junk(1000)).Split(300), sp.Send(2, junk(1001)).Split(300)...)...)
		got, err := r.qp.RecvMessage(bounded(t))
		must(t, err)
		wantBytes(t, "message", got, junk(1000))
		ctx := bounded(t)
		received := background(func() error { _, err := r.qp.RecvMessage(ctx); return err })
		r.terminated(sp.Cause{1, 2, 5})
		wantCause(t, <-received, sp.Cause{1, 2, 5}, false)
	})
}
