package rpc

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/input"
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
	return socketError(path, input.CheckSocket(path))
}

// NamedSocket returns the path that name stands for, or if that is empty, the
// one in [SocketEnv], or "". Both may have gRPC's form, unix:PATH.
func NamedSocket(name string) (string, error) {
	if name != "" && !strings.HasPrefix(name, "unix:") {
		return name, nil
	}
	if name = cmp.Or(name, input.Trim(os.Getenv(SocketEnv))); name == "" {
		return "", nil
	}
	path, err := input.Socket(name)
	return path, socketError(name, err)
}

func socketError(name string, cause error) error {
	if cause == nil {
		return nil
	}
	return cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "cannot use the socket %q: %v", name, cause)
}
