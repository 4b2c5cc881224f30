//go:build !linux

package transport

import (
	"io"

	"github.com/warpcm/warpcm/internal/poll"
)

// attach makes conn qp's link. Without epoll every stream is pumped.
func attach(conn io.ReadWriteCloser, qp *QP) (link, *poll.Source, error) {
	return newPump(conn, qp), nil, nil
}
