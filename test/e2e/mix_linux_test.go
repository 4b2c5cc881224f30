package e2e

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
	"github.com/warpcm/warpcm/transport"
)

// A mix is a run of work requests from one end of a connection.
type mix struct {
	name         string
	count, chain int  // requests in all, and in each post
	batched      bool // its FPDUs must share system calls
	next         func(r *rand.Rand, n int) (op transport.Op, size int)
}

const (
	mixBytes = 2 << 20 // the most that a mix may move
	mixDepth = 8192    // and the most requests that it may have

	leastPerSyscall = 10 // FPDUs, on average
)

// A station is one end of a connection that carries mixes. Every operation moves
// some bytes of one station's text to the same place in the other's sink.
type station struct {
	conn           *cm.Conn
	cq             *transport.CQ
	slow           bool // it holds few early messages, and pauses between receives
	text, sink     []byte
	textMR, sinkMR *transport.MR
}

func newStations(t *testing.T, m *cm.Manager, l *cm.Listener, slow bool) (active, passive *station) {
	var (
		stations [2]*station
		params   [2]cm.Params
		err      error
	)
	for i := range stations {
		s := &station{cq: transport.NewCQ(0), slow: slow, text: make([]byte, mixBytes), sink: make([]byte, mixBytes)}
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(s.text)
		pd, config := transport.NewPD(), transport.QPConfig{SendCQ: s.cq, SendDepth: mixDepth}
		if slow {
			config.EarlyBytes = 16 << 10
		}
		params[i].QP, err = pd.NewQP(config)
		labtest.Check(t, err)
		s.textMR, err = pd.Register(s.text, transport.RemoteRead)
		labtest.Check(t, err)
		s.sinkMR, err = pd.Register(s.sink, transport.RemoteWrite)
		labtest.Check(t, err)
		stations[i] = s
	}
	conns, err := connect(rig.Context(t), m, l, params)
	labtest.Check(t, err)
	stations[0].conn, stations[1].conn = conns[0], conns[1]
	return stations[0], stations[1]
}

// carry posts a mix to peer, and checks what arrives.
func (s *station) carry(t *testing.T, peer *station, m mix, random *rand.Rand) {
	clear(s.sink)
	clear(peer.sink)
	wrs := s.plan(peer, m, random)
	sent := func() (fpdus, syscalls uint64) {
		ours, theirs := s.conn.QP().Stats().Sent, peer.conn.QP().Stats().Sent
		return ours.FPDUs + theirs.FPDUs, ours.Syscalls + theirs.Syscalls
	}
	fpdusBefore, syscallsBefore := sent()

	g, ctx := errgroup.WithContext(rig.Context(t))
	g.Go(func() error { return s.post(ctx, wrs, m.chain) })
	g.Go(func() error { return peer.receive(ctx, wrs) })
	if err := g.Wait(); err != nil {
		t.Fatalf("%s: %v", m.name, err)
	}
	for n, wr := range wrs {
		from, to := s, peer
		if wr.Op == transport.Read {
			from, to = peer, s
		}
		if !bytes.Equal(to.sink[wr.ID:][:len(wr.Buf)], from.text[wr.ID:][:len(wr.Buf)]) {
			t.Fatalf("%s: request %d, a %v of %d bytes, moved the wrong ones", m.name, n, wr.Op, len(wr.Buf))
		}
	}
	fpdus, syscalls := sent()
	fpdus, syscalls = fpdus-fpdusBefore, syscalls-syscallsBefore
	if m.batched && !peer.slow && (syscalls == 0 || fpdus < leastPerSyscall*syscalls) {
		t.Errorf("%s: %d FPDUs took %d system calls, want at least %d in each", m.name, fpdus, syscalls, leastPerSyscall)
	}
}

// plan returns a mix's requests, each with the place of its bytes for an ID. An
// empty Send follows them, to show the peer that the Writes have been placed.
func (s *station) plan(peer *station, m mix, random *rand.Rand) (wrs []transport.SendWR) {
	at := 0
	for n := range m.count {
		op, size := m.next(random, n)
		wr := transport.SendWR{ID: uint64(at), Op: op, Buf: s.text[at:][:size]}
		switch op {
		case transport.Write:
			wr.Remote = peer.sinkMR.Remote().Slice(at, size)
		case transport.Read:
			wr.Buf, wr.Remote = s.sink[at:][:size], peer.textMR.Remote().Slice(at, size)
		}
		wrs, at = append(wrs, wr), at+size
	}
	return append(wrs, transport.SendWR{Flags: transport.Fence})
}

func (s *station) post(ctx context.Context, wrs []transport.SendWR, chain int) error {
	for some := range slices.Chunk(wrs, chain) {
		if err := s.conn.QP().PostSend(some...); err != nil {
			return err
		}
	}
	done := make([]transport.Completion, 256)
	for due := len(wrs); due > 0; {
		n, err := s.cq.Wait(ctx, done)
		if err != nil {
			return err
		}
		for _, c := range done[:n] {
			if c.Err != nil {
				return c.Err
			}
		}
		due -= n
	}
	return nil
}

// receive takes the Sends among the peer's requests.
func (s *station) receive(ctx context.Context, wrs []transport.SendWR) error {
	const pauseEvery = 32
	for n, wr := range wrs {
		if s.slow && n%pauseEvery == 0 {
			time.Sleep(200 * time.Microsecond)
		}
		if wr.Op != transport.Send {
			continue
		}
		if size, err := s.conn.Recv(ctx, s.sink[wr.ID:][:len(wr.Buf)]); err != nil || size != len(wr.Buf) {
			return fmt.Errorf("request %d arrived with %d bytes of %d; error: %v", n, size, len(wr.Buf), err)
		}
	}
	return nil
}
