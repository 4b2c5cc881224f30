//go:build !linux

package transport

import "io"

// attach makes conn qp's link. Without epoll every stream is pumped.
func attach(conn io.ReadWriteCloser, qp *QP) (link, error) {
	return newPump(conn, (*handler)(qp)), nil
}
