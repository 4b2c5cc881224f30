package transport

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// The peer starts to read only after the buffers have been overwritten.
func TestCopyUnsentFreesTheBuffersOfBlockedRequests(t *testing.T) {
	near, far := sockets(t)
	labtest.Check(t, near.(*net.TCPConn).SetWriteBuffer(64<<10))
	a := start(t, near, QPConfig{SendCQ: NewCQ(0)})
	b, err := NewPD().NewQP(QPConfig{})
	labtest.Check(t, err)
	t.Cleanup(func() { b.Abort(nil) })
	target := make([]byte, 3<<20+5)
	mr, err := b.Register(target, RemoteWrite)
	labtest.Check(t, err)

	want := make([]byte, len(target))
	_, _ = rand.Read(want)
	source := bytes.Clone(want)
	labtest.Check(t, a.PostSend(
		SendWR{Op: WriteImmediate, Buf: source, Remote: mr.Remote()},
		SendWR{Bufs: [][]byte{source[:3], source[100:300]}},
		SendWR{Buf: source[:7], Flags: Inline},
		SendWR{}))
	a.CopyUnsent()
	labtest.Check(t, a.PostSend(SendWR{Buf: source[:9]}))
	a.CopyUnsent()
	clear(source)
	if a.Acknowledged() {
		t.Error("Acknowledged is true before the peer has read anything")
	}

	labtest.Check(t, b.Start(far, Handover{CRC: true}))
	for i, message := range [][]byte{nil, append(want[:3:3], want[100:300]...), want[:7], nil, want[:9]} {
		got, err := b.RecvMessage(patient(t))
		if err != nil || !bytes.Equal(got, message) {
			t.Fatalf("message %d is %x, %v; want %x", i, got, err, message)
		}
	}
	if !bytes.Equal(target, want) {
		t.Error("the Write placed other bytes than were posted")
	}
	labtest.Eventually(t, func() error {
		if !a.Acknowledged() {
			return errors.New("Acknowledged is false after the peer has received everything")
		}
		return nil
	})
}

func TestExpendableRequestIsNoLoss(t *testing.T) {
	for flags, want := range map[Flags]error{0: cmerr.Reset, Expendable: nil} {
		near, far := sockets(t)
		defer far.Close()
		qp := start(t, near, QPConfig{SendCQ: NewCQ(0)})
		labtest.Check(t, qp.PostSend(SendWR{Flags: flags, Buf: make([]byte, 32<<20)}, SendWR{Flags: flags}))
		labtest.Check(t, far.(*net.TCPConn).CloseWrite())
		<-qp.Done()
		wantError(t, "Err", qp.Err(), io.EOF)
		wantError(t, "Close", qp.Close(), want)
		if got := qp.Acknowledged(); got != (want == nil) {
			t.Errorf("flags %#x: Acknowledged is %v", flags, got)
		}
	}
}
