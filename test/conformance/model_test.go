package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

var (
	modelSeed = flag.Uint64("model.seed", 1, "the model test's first seed")
	modelRuns = flag.Uint64("model.runs", 12, "how many seeds the model test tries on each kind of link")
)

const (
	modelRegion = 300_000
	modelSteps  = 150
)

// A step is a work request with what the model expects of it.
type step struct {
	send *transport.SendWR // or else
	recv *transport.RecvWR
	want transport.Completion
	bufs [][]byte // where bytes are to arrive, and
	data []byte   // which
}

// A player is one side of a model run. Only its peer changes its memory, so the
// peer's requests, applied to model in the order posted, say what must happen.
type player struct {
	*end
	memory, model []byte
	remote        transport.Remote
	sends, recvs  []step
}

// pieces cuts b into a list at random places, some of them the same.
func pieces(random *rand.Rand, b []byte) (list [][]byte) {
	for range random.IntN(5) {
		n := random.IntN(len(b)+1) * random.IntN(2)
		list, b = append(list, b[:n]), b[n:]
	}
	return append(list, b)
}

// someSize favours small sizes, and those near a whole number of segments.
func someSize(random *rand.Rand, mulpdu int) int {
	if random.IntN(3) == 0 {
		return (1+random.IntN(3))*(mulpdu-[]int{14, 18}[random.IntN(2)]) + random.IntN(5) - 2
	}
	return random.IntN(1 << random.IntN(19))
}

// plan gives a the requests of a random script, and b the receives for them.
func (a *player) plan(random *rand.Rand, b *player) {
	// A Write or an atomic may overtake earlier Reads and atomics (RFC 5040,
	// section 5.5, rule 12), so one that touches their bytes is fenced.
	var unfenced [][2]int
	ops := []transport.Op{
		transport.Send, transport.SendInvalidate, transport.Write, transport.WriteImmediate, transport.Immediate,
		transport.Read, transport.FetchAdd, transport.CompareSwap, transport.LocalInvalidate,
	}
	for id := range uint64(modelSteps) {
		wr := &transport.SendWR{ID: id, Op: ops[random.IntN(len(ops))], Immediate: random.Uint64()}
		last := id == modelSteps-1
		if last {
			wr.Op, wr.Flags = transport.Send, transport.Fence // its arrival ends the run
		}
		s := step{send: wr, want: transport.Completion{ID: id, Op: wr.Op, QP: a.qp}}
		arrival := step{want: transport.Completion{ID: id, Op: transport.Recv, QP: b.qp}}

		size := someSize(random, a.qp.MULPDU())
		offset := random.IntN(min(modelRegion-size+1, 1<<random.IntN(19)))
		switch wr.Op {
		case transport.FetchAdd, transport.CompareSwap:
			size, offset = 8, offset&^7
		case transport.Immediate, transport.LocalInvalidate:
			size = 0
		}
		s.want.Len, wr.Remote = size, b.remote.Slice(offset, size)
		data, there, changes := pattern(random.Uint64(), size), b.model[offset:][:size], false

		switch wr.Op {
		case transport.SendInvalidate:
			wr.STag = register(a.t, b.qp, make([]byte, 1), allAccess).Remote().STag
			arrival.want.Invalidated = wr.STag
			fallthrough
		case transport.Send:
			wr.Bufs, arrival.data, arrival.want.Len = pieces(random, data), data, size
		case transport.Write, transport.WriteImmediate:
			wr.Bufs, changes = pieces(random, data), true
			copy(there, data)
		case transport.Read:
			wr.Bufs = pieces(random, guarded(a.t, size))
			s.bufs, s.data = wr.Bufs, bytes.Clone(there)
		case transport.FetchAdd, transport.CompareSwap:
			s.want.Original, changes = binary.NativeEndian.Uint64(there), true
			wr.Atomic = transport.Atomic{
				Value: random.Uint64(), Compare: s.want.Original ^ random.Uint64N(2)<<random.IntN(64),
				Mask: random.Uint64(), CompareMask: random.Uint64(), Masked: random.IntN(2) == 0,
			}
			binary.NativeEndian.PutUint64(there, onWire(wr.Op, wr.Atomic).Apply(s.want.Original))
		case transport.LocalInvalidate:
			wr.STag = register(a.t, a.qp, make([]byte, 1), allAccess).Remote().STag
		}
		if len(wr.Bufs) == 1 {
			wr.Buf, wr.Bufs = wr.Bufs[0], nil
		}

		for _, span := range unfenced {
			if changes && offset < span[1] && span[0] < offset+size {
				wr.Flags |= transport.Fence
			}
		}
		if wr.Flags&transport.Fence != 0 {
			unfenced = nil
		}
		switch wr.Op {
		case transport.Read, transport.FetchAdd, transport.CompareSwap:
			unfenced = append(unfenced, [2]int{offset, offset + size})
		case transport.WriteImmediate, transport.Immediate:
			arrival.want.Op, arrival.want.Immediate = transport.RecvImmediate, wr.Immediate
			fallthrough
		case transport.Send, transport.SendInvalidate:
			if arrival.want.Solicited = random.IntN(4) == 0; arrival.want.Solicited {
				wr.Flags |= transport.Solicited
			}
			spare := random.IntN(2) * random.IntN(100)
			arrival.bufs = pieces(random, guarded(a.t, arrival.want.Len+spare))
			arrival.data = append(bytes.Clone(arrival.data), bytes.Repeat([]byte{untouched}, spare)...)
			arrival.recv = &transport.RecvWR{ID: id, Bufs: arrival.bufs}
			b.recvs = append(b.recvs, arrival)
		}
		if (wr.Op == transport.Send || wr.Op == transport.Write) && size <= 64 && random.IntN(2) == 0 {
			wr.Flags |= transport.Inline
		}
		if id%4 != 3 && !last && random.IntN(3) == 0 {
			wr.Flags |= transport.Unsignaled
		}
		a.sends = append(a.sends, s)
	}
}

// play posts the player's steps in chains, as far as its queues take them, and
// checks each completion against the model.
func (a *player) play(random *rand.Rand) error {
	ctx, completions := bounded(a.t), make([]transport.Completion, 1+random.IntN(16))
	toSend, toRecv, sends, recvs := a.sends, a.recvs, a.sends, a.recvs
	for len(sends)+len(recvs) > 0 {
		for len(toRecv) > 0 && a.qp.PostRecv(*toRecv[0].recv) == nil {
			toRecv = toRecv[1:]
		}
		for len(toSend) > 0 {
			var chain []transport.SendWR
			for _, s := range toSend[:min(len(toSend), 1+random.IntN(8))] {
				chain = append(chain, *s.send)
			}
			err := a.qp.PostSend(chain...)
			if full, ok := errors.AsType[*transport.PostError](err); ok && errors.Is(err, cmerr.Limit) {
				toSend = toSend[full.Index:]
				break
			} else if err != nil {
				return err
			}
			toSend = toSend[len(chain):]
		}

		n, err := a.cq.Wait(ctx, completions)
		if err != nil {
			return fmt.Errorf("with %d requests and %d receives to go: %w", len(sends), len(recvs), err)
		}
		for _, c := range completions[:n] {
			queue := &sends
			if c.Op == transport.Recv || c.Op == transport.RecvImmediate {
				queue = &recvs
			}
			if *queue, err = retire(*queue, c); err != nil {
				return err
			}
		}
	}
	if !bytes.Equal(a.memory, a.model) {
		return errors.New("the region differs from the model")
	}
	return nil
}

// retire checks c against the first signalled step of a queue, and the bytes of
// every step up to that one, and returns the rest of the queue.
func retire(queue []step, c transport.Completion) ([]step, error) {
	for i, s := range queue {
		signalled := s.send == nil || s.send.Flags&transport.Unsignaled == 0
		if signalled && c != s.want {
			return nil, fmt.Errorf("got completion %+v, want %+v", c, s.want)
		}
		if c.Err == nil && !bytes.Equal(bytes.Join(s.bufs, nil), s.data) {
			return nil, fmt.Errorf("wrong bytes from %+v", s.want)
		}
		if signalled {
			return queue[i+1:], nil
		}
	}
	return nil, fmt.Errorf("unexpected completion %+v", c)
}

// A link makes the two ends of a connection for a model run.
type link func(t *testing.T, seed uint64, random *rand.Rand) (near, far io.ReadWriteCloser)

// runModel plays a random script in each direction at once, for every seed.
func runModel(t *testing.T, connect link) {
	for seed := *modelSeed; seed < *modelSeed+*modelRuns; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			a, b := newPlayer(t, random), newPlayer(t, random)
			position := func() transport.Position { // the MSNs wrap early in the run
				return transport.Position{Offset: 4 * random.Uint32(), Sends: math.MaxUint32 - random.Uint32N(30), Reads: math.MaxUint32 - random.Uint32N(30)}
			}
			h := transport.Handover{
				CRC: random.IntN(4) > 0, MarkersIn: random.IntN(2) == 0, MarkersOut: random.IntN(2) == 0,
				IRD: 1 << random.IntN(5), ORD: 1 << random.IntN(5), Sent: position(), Received: position(), LargeSegments: seed%3 == 0,
			}
			near, far := connect(t, seed, random)
			must(t, a.qp.Start(near, h))
			must(t, b.qp.Start(far, transport.Handover{
				Passive: true, CRC: h.CRC, MarkersIn: h.MarkersOut, MarkersOut: h.MarkersIn,
				IRD: h.ORD, ORD: h.IRD, Sent: h.Received, Received: h.Sent, LargeSegments: h.LargeSegments,
			}))
			t.Logf("%+v, MULPDU %d", h, a.qp.MULPDU())
			a.plan(random, b)
			b.plan(random, a)

			other := background(func() error { return b.play(rand.New(rand.NewPCG(seed, 1))) })
			must(t, errors.Join(a.play(random), <-other))
			a.expectNone()
			b.expectNone()
		})
	}
}

func newPlayer(t *testing.T, random *rand.Rand) *player {
	config := transport.QPConfig{SendDepth: 4 << random.IntN(7), RecvDepth: 1 << random.IntN(9), RecvWait: patience}
	if random.IntN(4) == 0 {
		config.SendCQ = transport.NewBusyCQ(4, 20*time.Microsecond)
	}
	a := &player{end: posting(t, nil, config), memory: guarded(t, modelRegion), model: pattern(random.Uint64(), modelRegion)}
	copy(a.memory, a.model)
	mr, err := a.pd.RegisterAt(a.memory, allAccess, random.Uint64()>>random.IntN(64)>>4<<3)
	must(t, err)
	a.remote = mr.Remote()
	return a
}

// choppy is a stream whose reads stop at random places.
type choppy struct {
	net.Conn
	random *rand.Rand
}

func chop(c net.Conn, random *rand.Rand) choppy {
	return choppy{c, rand.New(rand.NewPCG(random.Uint64(), 0))}
}

func (c choppy) Read(b []byte) (int, error) {
	return c.Conn.Read(b[:min(len(b), 1+c.random.IntN(1<<c.random.IntN(18)))])
}

// splice joins two sockets by a relay that cuts the stream at random places.
func splice(t *testing.T, random *rand.Rand, a, b *net.TCPConn) {
	for _, way := range [][2]*net.TCPConn{{a, b}, {b, a}} {
		from := chop(way[0], random)
		copied := background(func() error {
			_, err := io.Copy(struct{ io.Writer }{way[1]}, from)
			return err
		})
		t.Cleanup(func() {
			_, _ = a.Close(), b.Close()
			<-copied
		})
	}
}

func TestModelOnSocket(t *testing.T) {
	t.Parallel()
	runModel(t, func(t *testing.T, _ uint64, _ *rand.Rand) (near, far io.ReadWriteCloser) { return sockets(t) })
}

// A net.Pipe buffers nothing, so any write that blocks reading deadlocks.
func TestModelOnPipe(t *testing.T) {
	t.Parallel()
	runModel(t, func(_ *testing.T, _ uint64, random *rand.Rand) (near, far io.ReadWriteCloser) {
		a, b := net.Pipe()
		return chop(a, random), chop(b, random)
	})
}
