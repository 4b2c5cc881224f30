package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/wire"
)

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// An invalid region has the STag 0, which must not match even after a good Write.
func TestSTagZeroReachesNoInvalidatedRegion(t *testing.T) {
	ctx := patient(t)
	a, b := pair(t, QPConfig{}, QPConfig{})
	memory := make([]byte, 3)
	mr, err := b.Register(memory, RemoteWrite)
	labtest.Check(t, err)
	labtest.Check(t, a.Write(ctx, []byte("old"), mr.Remote()))
	labtest.Check(t, a.Send(ctx, nil))
	_, err = b.Recv(ctx, nil)
	labtest.Check(t, err)
	mr.Invalidate()

	labtest.Check(t, a.Write(ctx, []byte("new"), Remote{Length: 3}))
	_ = a.Send(ctx, nil) // the Terminate may be quicker
	_, err = b.Recv(ctx, nil)
	wantError(t, "the target", err, cmerr.Terminated)
	if string(memory) != "old" {
		t.Errorf("memory holds %q", memory)
	}
}

func TestCloseReportsWhatThePeerMayLack(t *testing.T) {
	brief, message := QPConfig{CloseTimeout: 100 * time.Millisecond}, make([]byte, 16<<10)
	deaf := func(t *testing.T, config QPConfig) (*QP, net.Conn) {
		near, far := sockets(t)
		t.Cleanup(func() { far.Close() })
		labtest.Check(t, near.(*net.TCPConn).SetWriteBuffer(1<<20))
		labtest.Check(t, far.(*net.TCPConn).SetReadBuffer(4096))
		return start(t, near, config), far
	}

	t.Run("still with the engine", func(t *testing.T) {
		qp, _ := deaf(t, brief)
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		for qp.Send(ctx, message) == nil {
			continue
		}
		wantError(t, "Close", qp.Close(), cmerr.Timeout)
	})
	t.Run("still with the kernel", func(t *testing.T) {
		qp, _ := deaf(t, brief)
		for range 12 {
			labtest.Check(t, qp.Send(patient(t), message))
		}
		wantError(t, "Close", qp.Close(), cmerr.Timeout)
	})
	t.Run("delivered, but the peer never closes", func(t *testing.T) {
		qp, _ := deaf(t, brief)
		labtest.Check(t, qp.Send(patient(t), nil))
		wantError(t, "Close", qp.Close(), nil)
	})
	t.Run("refused after our FIN", func(t *testing.T) {
		qp, far := deaf(t, QPConfig{CloseTimeout: labtest.Patience})
		labtest.Check(t, qp.Send(patient(t), nil))
		go func() {
			_, _ = io.Copy(io.Discard, far)
			_, _ = far.Write((&wire.Stream{CRC: true}).Append(nil, wire.AppendTerminate(nil, wire.TooLong, nil)))
		}()
		wantError(t, "Close", qp.Close(), cmerr.Terminated)
		wantError(t, "a second Close", qp.Close(), nil)
	})
}

func TestFailedWriteEndsTheQPThoughReadingWorks(t *testing.T) {
	near, far := sockets(t)
	defer far.Close()
	labtest.Check(t, near.SetWriteDeadline(time.Unix(1, 0)))
	qp := start(t, struct{ net.Conn }{near}, QPConfig{})
	ctx := patient(t)
	if err := qp.Send(ctx, nil); err == nil || ctx.Err() != nil || qp.State() != Ended {
		t.Errorf("Send gave %v, and the QP is %v", err, qp.State())
	}
}

func TestFINInsideAReadResponseIsNotOrderly(t *testing.T) {
	near, far := sockets(t)
	qp := start(t, near, QPConfig{})
	go func() {
		defer far.Close()
		fpdu := make([]byte, 2+wire.UntaggedHeaderLen+wire.ReadRequestLen+4)
		_, _ = io.ReadFull(far, fpdu)
		var request wire.ReadRequest
		_ = request.Parse(fpdu[2+wire.UntaggedHeaderLen:][:wire.ReadRequestLen])
		half := wire.Header{Opcode: wire.OpReadResponse, STag: request.SinkSTag}
		_, _ = far.Write((&wire.Stream{CRC: true}).Append(nil, append(half.Append(nil), "half"...)))
	}()
	wantError(t, "Read", qp.Read(patient(t), make([]byte, 8), Remote{STag: 1, Length: 8}), cmerr.Reset)
}

func TestDrainOfNothingNeedsNoConnection(t *testing.T) {
	qp, err := NewPD().NewQP(QPConfig{})
	labtest.Check(t, err)
	wantError(t, "Drain", qp.Drain(patient(t)), nil)
}
