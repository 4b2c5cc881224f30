package server

import (
	"context"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc/peer"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
)

// An identity is what the kernel says about a process that has connected.
type identity struct {
	uid      uint32
	pid      int
	program  string // its name, which it may have chosen itself
	lowPorts bool   // it could bind a privileged port itself
	marks    bool   // it could set a socket's mark itself
}

// A caller is the process at the far end of a gRPC connection.
type caller struct {
	identity
	admin        bool            // it is root or the daemon's own user
	refusal      error           // if not nil, the answer to its every call
	unaffordable bool            // the refusal is for want of a descriptor
	greeted      func() bool     // notes that it has got as far as a call
	connected    context.Context // ends with its connection

	held [resourceCount]atomic.Int64 // what its calls have charged to its user
}

// AuthType makes a caller a credentials.AuthInfo.
func (*caller) AuthType() string { return "peercred" }

func callerOf(ctx context.Context) *caller {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(*caller)
}

// sees reports whether the caller may list and close what a user owns.
func (c *caller) sees(owner uint32) bool { return c.admin || c.uid == owner }

// authorize refuses a local port or a mark that the caller could not have
// without the daemon. It makes the socket the caller's own.
func (s *Server) authorize(c *caller, port uint16, o *backend.SocketOptions) error {
	if o.Mark != 0 && !c.marks {
		return cmerr.New(cmerr.Permission, cmerr.PhaseBind,
			"user %d may not have socket mark %d, which needs CAP_NET_ADMIN or CAP_NET_RAW: %w", c.uid, o.Mark, syscall.EPERM)
	}
	if port != 0 && !c.lowPorts {
		if first := s.firstUnprivilegedPort(); port < first {
			return cmerr.New(cmerr.Permission, cmerr.PhaseBind,
				"user %d may not have port %d, because ports below %d need CAP_NET_BIND_SERVICE: %w", c.uid, port, first, syscall.EACCES)
		}
	}
	o.UID = c.otherUser()
	return nil
}

// otherUser returns the caller's user, or nil if that is the daemon's own.
func (c *caller) otherUser() *uint32 {
	if c.uid == ownUID {
		return nil
	}
	return &c.uid
}

var ownUID = uint32(os.Geteuid())

// firstUnprivilegedPort reads the kernel's limit, which may change at any time.
func (s *Server) firstUnprivilegedPort() uint16 {
	if port, err := strconv.ParseUint(s.backend.Sysctl("ipv4/ip_unprivileged_port_start"), 10, 16); err == nil {
		return uint16(port)
	}
	return 1024
}
