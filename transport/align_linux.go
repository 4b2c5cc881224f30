package transport

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/wire"
)

// This file writes FPDUs so that no TCP segment ends inside a trailer.
//
// Within the peer's window TCP's cuts can be foreseen, and a few long records avoid
// them. Beyond it they cannot, and only a record of one segment is safe. Those cost
// so much that a stream which fell behind its window would stay behind. So it
// waits for the window to move, and queues them only for a peer that has stopped reading.
const (
	windowPatience = 10 * time.Millisecond
	cheapRecord    = 16 << 10 // an MSS from which records of one segment are fast enough
)

// A windowWait is a write that waits for the peer's window.
type windowWait struct {
	waiting bool
	timer   *time.Timer
	expired atomic.Bool
	edge    int64 // where in the stream the window ended when the last wait began
}

func (s *socket) write(b wire.Batch) (n int, blocked bool, err error) {
	s.endWindowWait()
	var tcp tcpState
	if len(b.Rest()) > int(s.lastMSS.Load()) {
		tcp = s.tcpState()
	}
	if tcp.sending() && len(b.Rest()) > tcp.MSS && b.NeedsRecords(tcp.Sender) {
		n, blocked, err = s.writeRecords(&b)
	} else {
		n, err = s.Write(b.Rest())
		blocked = n < len(b.Rest())
	}
	s.written += int64(n)
	return n, blocked, err
}

// writeWithGaps leaves to write a batch that needs records, and one with memory that cannot be read.
func (s *socket) writeWithGaps(b wire.Batch) (n int, blocked bool, err error) {
	s.endWindowWait()
	if b.NeedsRecords(s.tcpState().Sender) {
		return 0, false, nil
	}
	var room [poll.MaxPieces][]byte
	n, err = s.WritePieces(slices.AppendSeq(room[:0], b.Pieces))
	if s.written += int64(n); errors.Is(err, unix.EFAULT) {
		return 0, false, nil
	}
	return n, n < len(b.FPDUs), err
}

func (s *socket) writeRecords(b *wire.Batch) (n int, blocked bool, err error) {
	// In this order, an acknowledgement between the two calls only shortens the window.
	unacked, _ := s.unacked()
	tcp := s.tcpState()
	tcp.Window -= unacked
	var room [poll.MaxRecords]int
	ends := b.Records(room[:0], tcp.Sender)

	edge := s.written + int64(tcp.Window)
	stuck := s.window.expired.Load() && s.window.edge == edge
	if within, _ := slices.BinarySearch(ends, tcp.Window+1); within+1 < len(ends) && tcp.MSS < cheapRecord && !stuck {
		if tcp.Window >= 0 {
			within++ // one record that has to wait makes the kernel tell us when the window moves
		}
		ends, blocked = ends[:within], true
	}
	if len(ends) > 0 {
		if n, err = s.WriteRecords(b.Rest(), ends); n < ends[len(ends)-1] {
			return n, true, cmp.Or(err, s.hiddenError(tcp))
		}
	}
	if blocked {
		s.beginWindowWait(edge)
	}
	return n, blocked, nil
}

// hiddenError returns the error that a short WriteRecords may have used up. The
// kernel reports a reset only once, and sendmmsg drops it after its first record.
func (s *socket) hiddenError(before tcpState) error {
	switch {
	case s.tcpState().sending():
		return nil
	case before.state == unix.BPF_TCP_CLOSE_WAIT:
		return unix.EPIPE
	default:
		return unix.ECONNRESET
	}
}

// beginWindowWait makes the socket writable once all its bytes have left, or after windowPatience.
func (s *socket) beginWindowWait(edge int64) {
	s.setLowWater(1)
	w := &s.window
	switch w.waiting = true; {
	case w.timer == nil:
		w.timer = time.AfterFunc(windowPatience, s.windowExpired)
	case w.edge != edge:
		w.expired.Store(false)
		w.timer.Reset(windowPatience)
	}
	w.edge = edge
}

func (s *socket) endWindowWait() {
	if s.window.waiting {
		s.window.waiting = false
		s.setLowWater(0)
	}
}

func (s *socket) windowExpired() {
	s.window.expired.Store(true)
	s.handler.Notify(poll.Writable)
	s.Schedule(poll.Short)
}

// setLowWater makes the socket writable only with fewer than n bytes unsent. Zero is the default.
func (s *socket) setLowWater(n int) {
	_ = unix.SetsockoptInt(s.FD(), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, n) // without it, the wait is only a busy one
}

// A tcpState is what the kernel says of a socket. Its window includes what is
// unacknowledged. Its MSS is 0 if the socket is not TCP.
type tcpState struct {
	wire.Sender
	state  uint8
	probes uint8 // window or keepalive probes since the peer's last acknowledgement
}

func (t tcpState) sending() bool {
	return t.MSS > 0 && (t.state == unix.BPF_TCP_ESTABLISHED || t.state == unix.BPF_TCP_CLOSE_WAIT)
}

func (s *socket) tcpState() tcpState {
	t := tcpStateOf(s.FD())
	if t.MSS > 0 {
		s.lastMSS.Store(int32(t.MSS))
	}
	t.WordAligned = t.WordAligned && s.written%4 == 0
	return t
}

func tcpStateOf(fd int) tcpState {
	// Places in struct tcp_info. The window is there since Linux 5.4.
	const probesAt, scalesAt, mssAt, windowAt = 3, 6, 16, 228
	var info [windowAt + 4]byte
	size := uint32(len(info))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_INFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)

	t := tcpState{state: info[0], probes: info[probesAt], Sender: wire.Sender{MSS: int(binary.NativeEndian.Uint32(info[mssAt:])), Window: math.MaxInt32 - 1}}
	if int(size) == len(info) {
		t.Window = int(binary.NativeEndian.Uint32(info[windowAt:]))
	}
	scale := info[scalesAt] & 0x0f // the peer's, which makes its windows multiples of a power of two
	if cpu.IsBigEndian {
		scale = info[scalesAt] >> 4
	}
	t.WordAligned = t.MSS%4 == 0 && scale >= 2
	return t
}

var _ [poll.MaxPieces - (2*rdmap.MaxGaps + 1)]struct{} // every batch fits one WritePieces
