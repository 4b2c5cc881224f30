package transport

import "io"

// maxUnansweredProbes is how many window probes a live peer may leave unanswered:
// Linux answers only one in half a second.
const maxUnansweredProbes = 1

// peerNotReading still holds after TCP has given up on the connection.
func (t tcpState) peerNotReading() bool {
	return t.MSS > 0 && t.Window == 0 && t.probes <= maxUnansweredProbes
}

func (s *socket) peerNotReading() bool { return tcpStateOf(s.FD()).peerNotReading() }

// streamPeerNotReading asks the TCP socket under conn, if there is one.
func streamPeerNotReading(conn io.ReadWriteCloser) (notReading bool) {
	withDescriptor(conn, func(fd int) { notReading = tcpStateOf(fd).peerNotReading() })
	return notReading
}
