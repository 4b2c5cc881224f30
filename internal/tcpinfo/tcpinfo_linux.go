package tcpinfo

import (
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Of returns the figures of a socket. It reports false if that is not TCP.
func Of(fd int) (Info, bool) {
	var raw unix.TCPInfo
	size := uint32(unsafe.Sizeof(raw)) // the kernel's answer shows which fields it has
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_INFO, uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return Info{}, false
	}
	unread, _ := unix.IoctlGetUint32(fd, unix.SIOCINQ) // these succeed on any connected socket
	queued, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return infoOf(&raw, uintptr(size), unread, queued), true
}

// infoOf converts a struct tcp_info of which the kernel has filled size bytes.
// queued is what has been written and is not acknowledged.
func infoOf(raw *unix.TCPInfo, size uintptr, unread, queued uint32) Info {
	bytes := func(n uint64) int { return int(min(n, math.MaxInt32)) }
	window := func(n uint32, offset uintptr) int {
		if size <= offset {
			return -1
		}
		return bytes(uint64(n))
	}
	info := Info{
		RTT:         time.Duration(raw.Rtt) * time.Microsecond,
		RTTVar:      time.Duration(raw.Rttvar) * time.Microsecond,
		Retransmits: uint64(raw.Total_retrans),
		Timeouts:    int(raw.Retransmits),
		Probes:      int(raw.Probes),

		MSS:              int(raw.Snd_mss),
		CongestionWindow: bytes(uint64(raw.Snd_cwnd) * uint64(raw.Snd_mss)),
		PeerWindow:       window(raw.Snd_wnd, unsafe.Offsetof(raw.Snd_wnd)),
		ReceiveWindow:    window(raw.Rcv_wnd, unsafe.Offsetof(raw.Rcv_wnd)),
		Unsent:           bytes(uint64(raw.Notsent_bytes)),
		Unacked:          bytes(uint64(queued - min(queued, raw.Notsent_bytes))),
		Unread:           bytes(uint64(unread)),
		BytesAcked:       raw.Bytes_acked,
		BytesReceived:    raw.Bytes_received,

		SinceSent:     time.Duration(raw.Last_data_sent) * time.Millisecond,
		SinceReceived: time.Duration(raw.Last_data_recv) * time.Millisecond,
		SinceAck:      time.Duration(raw.Last_ack_recv) * time.Millisecond,
	}
	if raw.Min_rtt != math.MaxUint32 { // which stands for no sample yet
		info.MinRTT = time.Duration(raw.Min_rtt) * time.Microsecond
	}
	return info
}
