package server

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// DefaultSocket returns the path that a daemon listens on unless it is given
// one: $WARPCM_SOCKET, else /run/warpcm/warpcm.sock for root, else
// $XDG_RUNTIME_DIR/warpcm/warpcm.sock.
func DefaultSocket() (string, error) {
	switch {
	case os.Getenv(rpc.SocketEnv) != "":
		return os.Getenv(rpc.SocketEnv), nil
	case os.Geteuid() == 0:
		return rpc.SystemSocket, nil
	case rpc.UserSocket() != "":
		return rpc.UserSocket(), nil
	}
	return "", cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon,
		"there is no default socket because XDG_RUNTIME_DIR is not set; give a path with --socket or %s", rpc.SocketEnv)
}

// A socketFile is the listening Unix socket together with its name.
type socketFile struct {
	*net.UnixListener
	path string
	file fs.FileInfo

	onError func(error) // told of each failure to accept
}

// Accept waits for a connection, and outlasts any shortage of descriptors or
// memory. It fails only once the socket is closed.
func (s *socketFile) Accept() (net.Conn, error) {
	for {
		conn, err := s.UnixListener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		s.onError(err)
		time.Sleep(50 * time.Millisecond)
	}
}

// Close removes the name, unless it has come to mean another file, and then
// stops listening.
func (s *socketFile) Close() error {
	if now, err := os.Lstat(s.path); err == nil && os.SameFile(now, s.file) {
		_ = os.Remove(s.path) // the next daemon replaces a leftover
	}
	return s.UnixListener.Close()
}
