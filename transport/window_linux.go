package transport

import (
	"io"
	"net"
)

// maxUnansweredProbes is how many window probes a live peer may leave unanswered:
// Linux answers only one in half a second.
const maxUnansweredProbes = 1

// peerNotReading still holds after TCP has given up on the connection.
func (t tcpState) peerNotReading() bool {
	return t.MSS > 0 && t.Window == 0 && t.probes <= maxUnansweredProbes
}

func (s *socket) peerNotReading() bool { return tcpStateOf(s.FD()).peerNotReading() }

// streamPeerNotReading asks the TCP socket that NetConn methods lead to, if there is one.
func streamPeerNotReading(conn io.ReadWriteCloser) (notReading bool) {
	const maxLayers = 8
	for range maxLayers {
		if layer, ok := conn.(interface{ NetConn() net.Conn }); ok {
			conn = layer.NetConn()
		}
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok || tcp == nil {
		return false
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { notReading = tcpStateOf(int(fd)).peerNotReading() }) // a closed socket cannot tell
	}
	return notReading
}
