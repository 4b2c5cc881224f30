package transport

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// pair returns two QPs joined over loopback.
func pair(t testing.TB, near, far QPConfig) (a, b *QP) {
	dialled, accepted := sockets(t)
	return start(t, dialled, near), start(t, accepted, far)
}

func sockets(t testing.TB) (dialled, accepted net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	labtest.Check(t, err)
	defer l.Close()
	dialled, err = net.Dial("tcp", l.Addr().String())
	labtest.Check(t, err)
	accepted, err = l.Accept()
	labtest.Check(t, err)
	return dialled, accepted
}

func start(t testing.TB, conn net.Conn, config QPConfig) *QP {
	qp, err := NewPD().NewQP(config)
	labtest.Check(t, err)
	labtest.Check(t, qp.Start(conn, Handover{CRC: true, IRD: 128, ORD: 128}))
	t.Cleanup(func() { qp.Abort(nil) })
	return qp
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

// However a caller last waited, a peer's Read is served afterwards.
func TestReadCompletesAfterTheTargetStopsWaiting(t *testing.T) {
	cq, busy := NewCQ(0), NewBusyCQ(0, time.Millisecond)
	out := make([]Completion, 1)
	recv := func(ctx context.Context, qp *QP) error { _, err := qp.Recv(ctx, nil); return err }
	wait := func(ctx context.Context, qp *QP) error {
		labtest.Check(t, qp.PostRecv(RecvWR{}))
		_, err := qp.config.RecvCQ.Wait(ctx, out)
		return err
	}
	poll := func(ctx context.Context, qp *QP) error {
		labtest.Check(t, qp.PostRecv(RecvWR{}))
		for qp.config.RecvCQ.Poll(out) == 0 && ctx.Err() == nil {
			runtime.Gosched()
		}
		return ctx.Err()
	}
	for name, c := range map[string]struct {
		config QPConfig
		wait   func(context.Context, *QP) error
	}{
		"Recv":         {QPConfig{}, recv},
		"busy Recv":    {QPConfig{BusyPoll: time.Millisecond}, recv},
		"Recv with CQ": {QPConfig{RecvCQ: cq}, recv},
		"Wait":         {QPConfig{RecvCQ: cq}, wait},
		"busy Wait":    {QPConfig{RecvCQ: busy}, wait},
		"Poll":         {QPConfig{RecvCQ: cq}, poll},
		"busy Poll":    {QPConfig{RecvCQ: busy}, poll},
		"netpoll Recv": {QPConfig{Netpoll: true}, recv},
		"netpoll Wait": {QPConfig{RecvCQ: NewCQ(0), Netpoll: true}, wait},
		"netpoll Poll": {QPConfig{RecvCQ: NewCQ(0), Netpoll: true}, poll},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := patient(t)
			reader, target := pair(t, QPConfig{}, c.config)
			mr, err := target.Register([]byte("abc"), RemoteRead)
			labtest.Check(t, err)
			// The message comes while the target spins, and while it sleeps.
			for _, delay := range []time.Duration{0, 5 * time.Millisecond, 40 * time.Millisecond} {
				time.AfterFunc(delay, func() { _ = reader.Send(ctx, nil) })
				labtest.Check(t, c.wait(ctx, target))
				got := make([]byte, 3)
				if err := reader.Read(ctx, got, mr.Remote()); err != nil || string(got) != "abc" {
					t.Fatalf("after %v: read %q, %v", delay, got, err)
				}
			}
		})
	}
}

func TestCancellingEndsEveryKindOfWait(t *testing.T) {
	for _, spin := range []time.Duration{0, time.Hour} {
		cq := NewBusyCQ(0, spin)
		pair(t, QPConfig{RecvCQ: cq}, QPConfig{})
		for _, after := range []time.Duration{0, time.Millisecond, 40 * time.Millisecond} {
			ctx, cancel := context.WithTimeout(t.Context(), after)
			_, err := cq.Wait(ctx, make([]Completion, 1))
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("spin %v, deadline %v: %v", spin, after, err)
			}
		}
		time.AfterFunc(time.Millisecond, func() { _ = cq.Close() })
		if _, err := cq.Wait(patient(t), make([]Completion, 1)); !errors.Is(err, net.ErrClosed) {
			t.Errorf("spin %v: Wait on a closed CQ: %v", spin, err)
		}
	}
}

func TestLonePostIsWrittenAtOnce(t *testing.T) {
	cq := NewCQ(0)
	a, _ := pair(t, QPConfig{SendCQ: cq}, QPConfig{})
	for i := range uint64(100) {
		labtest.Check(t, a.PostSend(SendWR{}))
		if got := a.Stats().Sent.Syscalls; got != i+1 || cq.Poll(make([]Completion, 2)) != 1 {
			t.Fatalf("%d writes after %d posts", got, i+1)
		}
	}
}

// The poster never waits on its CQ, so what is put off must go out without it.
func TestRunOfPostsSharesWritesAndArrives(t *testing.T) {
	const posts = 5000
	a, b := pair(t, QPConfig{SendCQ: NewCQ(0), SendDepth: posts}, QPConfig{})
	for i := range posts {
		labtest.Check(t, a.PostSend(SendWR{Buf: []byte{byte(i)}, Flags: Unsignaled}))
	}
	ctx := patient(t)
	for i := range posts {
		if got, err := b.RecvMessage(ctx); err != nil || !bytes.Equal(got, []byte{byte(i)}) {
			t.Fatalf("message %d: %x, %v", i, got, err)
		}
	}
	if writes := a.Stats().Sent.Syscalls; writes > posts/2 {
		t.Errorf("%d writes for %d posts", writes, posts)
	}
}

func TestBadArguments(t *testing.T) {
	pd, cq := NewPD(), NewCQ(-1)
	foreign, err := NewPD().NewSRQ(0)
	labtest.Check(t, err)
	for _, config := range []QPConfig{
		{SendDepth: -1}, {RecvDepth: maxDepth + 1}, {ReportEnd: true}, {MaxMessage: -1}, {SRQ: foreign, RecvCQ: cq},
		{Netpoll: true, BusyPoll: 1}, {Netpoll: true, SendCQ: NewBusyCQ(0, 1)},
	} {
		if _, err := pd.NewQP(config); err == nil {
			t.Errorf("NewQP took %+v", config)
		}
	}
	qp, err := pd.NewQP(QPConfig{SendCQ: cq})
	labtest.Check(t, err)
	for _, wr := range []SendWR{
		{Op: Recv},
		{Flags: 0x80},
		{Buf: []byte{1}, Bufs: [][]byte{{2}}},
		{Bufs: make([][]byte, MaxBufs+1)},
		{Op: Immediate, Buf: []byte{1}},
		{Op: Read, Flags: Inline},
		{Flags: Inline, Buf: make([]byte, MaxInline+1)},
		{Op: LocalInvalidate, STag: 1},
		{Op: FetchAdd, Remote: Remote{Length: 7}},
		{Op: FetchAdd, Remote: Remote{Offset: 4, Length: 8}},
		{Op: Write, Buf: []byte{1}, Remote: Remote{Length: 8}.Slice(8, 1)},
	} {
		if refusal, ok := errors.AsType[*PostError](qp.PostSend(SendWR{}, wr)); !ok || refusal.Index != 1 {
			t.Errorf("%v with flags %#x: %v, want the second request refused", wr.Op, wr.Flags, refusal)
		}
	}
}
