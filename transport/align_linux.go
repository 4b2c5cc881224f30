package transport

import (
	"encoding/binary"
	"math"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/poll"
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
	if s.window.stop() {
		s.setLowWater(0)
	}
	rest := b.Rest()
	var sender wire.Sender
	if len(rest) > int(s.lastMSS.Load()) {
		sender = s.sender()
	}
	if len(rest) > sender.MSS && sender.MSS > 0 && b.NeedsRecords(sender) {
		n, blocked, err = s.writeRecords(&b, sender)
	} else {
		n, err = s.Write(rest)
		blocked = n < len(rest)
	}
	if s.written += int64(n); blocked && err == nil {
		s.AwaitWritable()
	}
	return n, blocked, err
}

func (s *socket) writeRecords(b *wire.Batch, sender wire.Sender) (n int, blocked bool, err error) {
	var room [poll.MaxRecords]int
	ends := b.Records(room[:0], sender)

	edge := s.written + int64(sender.Window)
	stuck := s.window.expired.Load() && s.window.edge == edge
	if within, _ := slices.BinarySearch(ends, sender.Window+1); within+1 < len(ends) && sender.MSS < cheapRecord && !stuck {
		if sender.Window >= 0 {
			within++ // one record that has to wait makes the kernel tell us when the window moves
		}
		ends, blocked = ends[:within], true
	}
	if len(ends) > 0 {
		n, err = s.WriteRecords(b.Rest(), ends)
		if n < ends[len(ends)-1] {
			return n, true, err
		}
	}
	if blocked {
		s.awaitWindow(edge)
	}
	return n, blocked, err
}

// awaitWindow makes the socket writable once all its bytes have left, or after windowPatience.
func (s *socket) awaitWindow(edge int64) {
	s.setLowWater(1)
	w := &s.window
	w.waiting, w.edge = true, edge
	w.expired.Store(false)
	if w.timer == nil {
		w.timer = time.AfterFunc(windowPatience, s.windowExpired)
	} else {
		w.timer.Reset(windowPatience)
	}
}

func (s *socket) windowExpired() {
	s.window.expired.Store(true)
	s.handler.Notify(poll.Writable)
	s.Schedule(poll.Short)
}

// stop ends the wait, and reports whether there was one.
func (w *windowWait) stop() bool {
	if !w.waiting {
		return false
	}
	w.timer.Stop()
	w.waiting = false
	return true
}

// setLowWater makes the socket writable only with fewer than n bytes unsent. Zero is the default.
func (s *socket) setLowWater(n int) {
	_ = unix.SetsockoptInt(s.FD(), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, n) // without it, the wait is only a busy one
}

// sender asks the kernel how it will cut the next bytes. For a socket that is not
// TCP, the MSS is 0.
func (s *socket) sender() wire.Sender {
	// Places in struct tcp_info. The window is there since Linux 5.4.
	const scalesAt, mssAt, windowAt = 6, 16, 228
	var info [windowAt + 4]byte
	size := uint32(len(info))
	// In this order, an acknowledgement between the two calls only shortens the window.
	unacked, _ := s.unacked()
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(s.FD()), unix.IPPROTO_TCP, unix.TCP_INFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)

	sender := wire.Sender{MSS: int(binary.NativeEndian.Uint32(info[mssAt:])), Window: math.MaxInt32 - 1}
	if sender.MSS > 0 {
		s.lastMSS.Store(int32(sender.MSS))
	}
	if int(size) == len(info) {
		sender.Window = int(binary.NativeEndian.Uint32(info[windowAt:])) - unacked
	}
	scale := info[scalesAt] & 0x0f // the peer's, which makes its windows multiples of a power of two
	if cpu.IsBigEndian {
		scale = info[scalesAt] >> 4
	}
	sender.WordAligned = sender.MSS%4 == 0 && scale >= 2 && s.written%4 == 0
	return sender
}
