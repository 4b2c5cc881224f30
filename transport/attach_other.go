//go:build !linux

package transport

import "io"

// attach makes conn qp's link. Without epoll every stream is pumped.
func attach(conn io.ReadWriteCloser, qp *QP) (link, error) {
	return newPump(conn, (*handler)(qp)), nil
}

// streamPeerNotReading is false, since only Linux shows the peer's window.
func streamPeerNotReading(io.ReadWriteCloser) bool { return false }
