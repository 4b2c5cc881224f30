package backend

import (
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/mpa"
)

// Defaults for the zero values of an [Offer] and a [ListenSpec].
const (
	DefaultDeadPeerTimeout  = 60 * time.Second
	DefaultBacklog          = 4096
	DefaultMaxHandshakes    = 4096
	DefaultHandshakeTimeout = 10 * time.Second
	DefaultAnswerTimeout    = 30 * time.Second

	// DefaultSetupTimeout bounds a set-up whose context has no deadline.
	DefaultSetupTimeout = 30 * time.Second
)

// An Offer is what one side brings to the handshake.
type Offer = mpa.Offer

// SocketOptions steer a socket's packets.
type SocketOptions struct {
	Device string // the port to use, by name; "" lets the kernel choose
	TOS    uint8  // the IPv4 TOS or IPv6 traffic class
	Mark   uint32 // the firewall mark

	// UID, if not nil, is the user to act for: the socket is given to that
	// user and routed by that user's rules. A process that may not give
	// sockets away (CAP_CHOWN) ignores it. The daemon sets it; it never comes
	// from a client.
	UID *uint32
}

// A BindSpec describes a local address to claim.
type BindSpec struct {
	// Local is the address. An invalid IP address means every address of both
	// families, and port 0 picks a port.
	Local netip.AddrPort
	SocketOptions
	ReuseAddr bool // SO_REUSEADDR
	IPv6Only  bool // a wildcard leaves IPv4 alone
}

// A ConnectSpec describes a connection to make.
type ConnectSpec struct {
	Remote netip.AddrPort
	Local  netip.AddrPort // an invalid IP address, or port 0, is the kernel's choice
	Bound  Socket         // from Bind, in place of Local; or nil
	SocketOptions
	Offer Offer

	// TCPTimeout, if not zero, bounds the steps up to the TCP handshake more
	// tightly than the context does, because other addresses remain to be tried.
	TCPTimeout time.Duration
}

// A ListenSpec describes a listener. The limits mean what the fields of the
// same names in cm.ListenConfig do, zero values included.
type ListenSpec struct {
	Local netip.AddrPort // as in BindSpec; with Bound, the address that Bind returned
	Bound Socket         // from Bind; or nil
	SocketOptions
	IPv6Only bool

	MaxRevision      int
	Backlog          int
	MaxHandshakes    int
	HandshakeTimeout time.Duration
	AnswerTimeout    time.Duration

	// OnFailure, if not nil, is told of each inbound connection that is
	// dropped before it has made a valid request. remote is the zero AddrPort
	// when accepting itself fails, as it does without free descriptors.
	OnFailure func(remote netip.AddrPort, err error)
}

// Check returns a cmerr.Invalid error if a limit is out of range.
func (s *ListenSpec) Check() error {
	switch {
	case s.Backlog < 0:
		return invalid("the backlog %d is negative", s.Backlog)
	case s.MaxHandshakes < 0:
		return invalid("the limit of %d unfinished handshakes is negative", s.MaxHandshakes)
	case s.HandshakeTimeout < 0:
		return invalid("the handshake timeout %v is negative", s.HandshakeTimeout)
	case s.AnswerTimeout < 0:
		return invalid("the answer timeout %v is negative", s.AnswerTimeout)
	}
	return mpa.CheckRevision(s.MaxRevision)
}

func invalid(format string, args ...any) error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, format, args...)
}
