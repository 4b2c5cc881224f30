package rpc

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/warpcm/warpcm/api/cmerr"
)

const (
	// SocketEnv names the environment variable that overrides the default socket.
	SocketEnv = "WARPCM_SOCKET"

	// SystemSocket is where a daemon listens that root or systemd started.
	SystemSocket = "/run/warpcm/warpcm.sock"
)

// UserSocket returns where an ordinary user's own daemon listens, or "" if the
// user has no runtime directory.
func UserSocket() string {
	dir := os.Getenv("XDG_RUNTIME_DIR")
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, "warpcm", "warpcm.sock")
}

// CheckSocketPath reports why path cannot name the daemon's socket, if it cannot.
func CheckSocketPath(path string) error {
	const maxLen = 107 // sockaddr_un, less the terminating zero
	switch {
	case len(path) > maxLen:
		return cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "the socket path %q has %d bytes, and the kernel allows %d", path, len(path), maxLen)
	case strings.HasPrefix(path, "@"), strings.ContainsRune(path, 0):
		return cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "%q is not a file name: an abstract socket has no permissions, so it is not used", path)
	}
	return nil
}
