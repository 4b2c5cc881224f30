package transport

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// awaitWaits returns the first snapshot that has just these waits.
func awaitWaits(t *testing.T, qp *QP, want ...Wait) (s Snapshot) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if s = qp.Inspect(); !slices.Equal(s.Waits, want) {
			return fmt.Errorf("want the waits %v: %+v, %+v", want, s, s.TCP)
		}
		return nil
	})
	return s
}

// startRaw connects a QP to a peer that does nothing by itself.
func startRaw(t *testing.T, config QPConfig, h Handover) (*QP, net.Conn) {
	near, far := sockets(t)
	t.Cleanup(func() { far.Close() })
	qp, err := NewPD().NewQP(config)
	labtest.Check(t, err)
	labtest.Check(t, qp.Start(near, h))
	t.Cleanup(func() { qp.Abort(nil) })
	return qp, far
}

func TestInspectNamesARegionThatIsBeingCopied(t *testing.T) {
	ctx := patient(t)
	for _, op := range []Op{Write, Read} {
		a, b := pair(t, QPConfig{}, QPConfig{})
		mr, err := b.Register(make([]byte, 8), RemoteRead|RemoteWrite)
		labtest.Check(t, err)
		endCopy := mr.beginLongCopy(allAccess)
		done := make(chan error, 1)
		go func() {
			_, err := a.Do(ctx, SendWR{Op: op, Flags: Confirm, Buf: make([]byte, 8), Remote: mr.Remote()})
			done <- err
		}()
		awaitWaits(t, b, WaitRegion)
		endCopy()
		labtest.Check(t, <-done)
		awaitWaits(t, b)
	}
}

func TestErrorSaysThatTheDomainHasNoRegion(t *testing.T) {
	ctx := patient(t)
	foreign, err := NewPD().Register(make([]byte, 8), RemoteRead|RemoteWrite)
	labtest.Check(t, err)
	for _, op := range []Op{Write, Read} {
		for _, empty := range []bool{true, false} {
			a, b := pair(t, QPConfig{}, QPConfig{})
			if !empty {
				_, err := b.Register(make([]byte, 8), RemoteRead|RemoteWrite)
				labtest.Check(t, err)
			}
			_, _ = a.Do(ctx, SendWR{Op: op, Buf: make([]byte, 8), Remote: foreign.Remote()})
			if _, err := b.Recv(ctx, nil); !errors.Is(err, cmerr.Terminated) || strings.Contains(err.Error(), "has no region") != empty {
				t.Errorf("a %v, domain empty: %v: %v", op, empty, err)
			}
		}
	}
}

func TestInspectCountsWhatIsServed(t *testing.T) {
	ctx := patient(t)
	a, b := pair(t, QPConfig{}, QPConfig{})
	const size = 1<<20 + 3 // many segments, and a short last one
	mr, err := b.PD().Register(make([]byte, size), RemoteRead|RemoteWrite)
	labtest.Check(t, err)
	for _, n := range []int{size, 0, 5} {
		labtest.Check(t, a.Write(ctx, make([]byte, n), mr.Remote()))
	}
	for _, n := range []int{size - 1, 0, 70} {
		labtest.Check(t, a.Read(ctx, make([]byte, n), mr.Remote()))
	}
	s := awaitWaits(t, b)
	if want := (Served{ReadBytes: size + 69, WriteBytes: size + 5}); s.Served != want || a.Inspect().Served != (Served{}) {
		t.Errorf("served %+v, want %+v; the requester served %+v", s.Served, want, a.Inspect().Served)
	}
	if s.State != Connected || s.Received != b.Stats().Received || s.Queues != (Queues{ORD: 128}) {
		t.Errorf("an idle QP gives %+v", s)
	}
	if s.TCP.RTT <= 0 || s.TCP.MSS <= 0 || s.TCP.BytesReceived != s.Received.Bytes || s.TCP.Unread != 0 {
		t.Errorf("TCP's figures are %+v after %d bytes", s.TCP, s.Received.Bytes)
	}
	b.Abort(nil)
	labtest.Check(t, b.WaitClosed(ctx))
	if ended := b.Inspect(); ended.State != Ended || ended.TCP != nil || ended.Waits != nil || ended.Served != s.Served {
		t.Errorf("an ended QP gives %+v", ended)
	}
}

func TestInspectFindsAMissingReceiveAndThePeersWindow(t *testing.T) {
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"socket":  func(c net.Conn) net.Conn { return c },
		"layered": func(c net.Conn) net.Conn { return layered{c} },
		"opaque":  func(c net.Conn) net.Conn { return struct{ net.Conn }{c} },
	} {
		t.Run(name, func(t *testing.T) {
			near, far := sockets(t)
			labtest.Check(t, near.(*net.TCPConn).SetWriteBuffer(64<<10))
			labtest.Check(t, far.(*net.TCPConn).SetReadBuffer(128<<10))
			a := start(t, wrap(near), QPConfig{SendCQ: NewCQ(0)})
			b := start(t, wrap(far), QPConfig{RecvCQ: NewCQ(0), WaitForRecv: true})
			const size = 2 << 20
			labtest.Check(t, a.PostSend(SendWR{Buf: make([]byte, size)}))

			awaitWaits(t, b, WaitReceive)
			if s := awaitWaits(t, a, WaitPeerWindow); (s.TCP == nil) != (name == "opaque") || s.Queues.Unsent+s.Queues.InFlight != 1 {
				t.Errorf("the sender gives %+v", s)
			}
			labtest.Check(t, b.PostRecv(RecvWR{Buf: make([]byte, size)}, RecvWR{}))
			nextCompletion(patient(t), t, b.config.RecvCQ)
			awaitWaits(t, a)
			if s := awaitWaits(t, b); s.Queues.Receives != 1 || s.RecvStalls != 1 {
				t.Errorf("the receiver gives %+v", s)
			}
		})
	}
}

// layered is a stream that leads to its socket, as a TLS connection does.
type layered struct{ net.Conn }

func (l layered) NetConn() net.Conn { return l.Conn }

func TestInspectFindsHeldMessages(t *testing.T) {
	ctx := patient(t)
	a, b := pair(t, QPConfig{}, QPConfig{})
	labtest.Check(t, a.Send(ctx, make([]byte, 1000)))
	if q := awaitWaits(t, b, WaitReceive).Queues; q.HeldMessages != 1 || q.HeldBytes < 1000 {
		t.Errorf("the queues are %+v", q)
	}
	_, err := b.RecvMessage(ctx)
	labtest.Check(t, err)
	if q := awaitWaits(t, b).Queues; q != (Queues{ORD: 128}) {
		t.Errorf("the queues are %+v", q)
	}
}

func TestInspectFindsWhatTheSendQueueWaitsFor(t *testing.T) {
	read := SendWR{Op: Read, Buf: make([]byte, 8), Remote: Remote{STag: 1, Length: 8}}
	for _, tt := range []struct {
		handover Handover
		wrs      []SendWR
		want     Wait
		queues   Queues
	}{
		{Handover{ORD: 2}, []SendWR{read, read}, WaitResponse, Queues{InFlight: 2, Reads: 2, ORD: 2}},
		{Handover{ORD: 2}, []SendWR{read, read, read, {}}, WaitORD, Queues{Unsent: 2, InFlight: 2, Reads: 2, ORD: 2}},
		{Handover{ORD: 2}, []SendWR{{Flags: Confirm}}, WaitConfirmation, Queues{InFlight: 1, Reads: 1, ORD: 2}},
		{Handover{Passive: true, AwaitFirstFPDU: true}, []SendWR{{}}, WaitFirstMessage, Queues{Unsent: 1}},
		{Handover{}, make([]SendWR, 4), WaitPoll, Queues{Completions: 4}},
	} {
		t.Run(string(tt.want), func(t *testing.T) {
			qp, _ := startRaw(t, QPConfig{SendCQ: NewCQ(0), SendDepth: 4}, tt.handover)
			awaitWaits(t, qp)
			labtest.Check(t, qp.PostSend(tt.wrs...))
			labtest.Eventually(t, func() error {
				if q := awaitWaits(t, qp, tt.want).Queues; q != tt.queues {
					return fmt.Errorf("the queues are %+v, want %+v", q, tt.queues)
				}
				return nil
			})
		})
	}
}

func TestInspectFindsAPeerThatDoesNotClose(t *testing.T) {
	qp, _ := startRaw(t, QPConfig{CloseTimeout: labtest.Patience}, Handover{})
	qp.StartClose()
	awaitWaits(t, qp, WaitPeerClose)
}

func TestTheResponseToTheNopIsNoWait(t *testing.T) {
	qp, _ := startRaw(t, QPConfig{}, Handover{ORD: 1, ReadNopDue: true})
	if s := qp.Inspect(); s.Waits != nil || s.Queues.Reads != 1 {
		t.Errorf("got %+v", s)
	}
}

func TestWhatTCPWaitsFor(t *testing.T) {
	for _, tt := range []struct {
		tcp  TCPStats
		want Wait
	}{
		{TCPStats{PeerWindow: 0}, ""},
		{TCPStats{PeerWindow: 64000, Unacked: 14000, Unsent: 1e6}, ""}, // the congestion window
		{TCPStats{PeerWindow: 64000, Unacked: 63000, Unsent: 1e6}, WaitPeerWindow},
		{TCPStats{PeerWindow: 500, Unsent: 100}, ""},
		{TCPStats{PeerWindow: 0, Unsent: 100, Probes: 2}, WaitPeerWindow},
		{TCPStats{PeerWindow: 0, Unsent: 100, Probes: 3}, WaitNetwork},
		{TCPStats{PeerWindow: 0, Unacked: 100, Timeouts: 3}, WaitPeerWindow},
		{TCPStats{PeerWindow: 64000, Unacked: 64000, Unsent: 1e6, Timeouts: 1}, WaitNetwork},
		{TCPStats{PeerWindow: -1, Unsent: 1e6}, ""},
	} {
		if tt.tcp.MSS = 1448; tt.tcp.Wait() != tt.want {
			t.Errorf("%+v waits for %q, want %q", tt.tcp, tt.tcp.Wait(), tt.want)
		}
	}
}
