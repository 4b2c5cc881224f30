// Package tcpinfo asks the kernel for the figures of a TCP connection: by its
// descriptor, or by its addresses if another process has the socket. Only Linux
// answers.
package tcpinfo

import "time"

// Info holds the figures, which transport.TCPStats explains.
type Info struct {
	RTT, RTTVar, MinRTT time.Duration
	Retransmits         uint64
	Timeouts, Probes    int

	MSS, CongestionWindow     int
	PeerWindow, ReceiveWindow int
	Unsent, Unacked, Unread   int
	BytesAcked, BytesReceived uint64

	SinceSent, SinceReceived, SinceAck time.Duration
}
