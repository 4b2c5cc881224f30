package backend

import (
	"cmp"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Defaults for the zero values of an [Offer] and a [ListenSpec].
const (
	DefaultReads            = 128
	DefaultDeadPeerTimeout  = 60 * time.Second
	DefaultSendFirstDelay   = 200 * time.Millisecond
	DefaultBacklog          = 4096
	DefaultMaxHandshakes    = 4096
	DefaultHandshakeTimeout = 10 * time.Second
	DefaultAnswerTimeout    = 30 * time.Second

	// DefaultSetupTimeout bounds a set-up whose context has no deadline.
	DefaultSetupTimeout = 30 * time.Second
)

const (
	// NoReads is the IRD or ORD that allows no RDMA Reads.
	NoReads = -1
	// MaxReads is the largest IRD or ORD. The field has 14 bits, and all ones
	// has a meaning of its own (RFC 6581, section 9.1).
	MaxReads = 0x3FFE

	// The longest private data, counting the four bytes of IRD and ORD: what
	// Linux accepts, and what RFC 5044 allows.
	portablePrivateData = 256
	longPrivateData     = 512
	depthsSize          = 4

	// The kernel counts keepalive in whole seconds and needs one to send a
	// probe; it counts the user timeout in 31 bits of milliseconds.
	minDeadPeerTimeout = time.Second
	maxDeadPeerTimeout = math.MaxInt32 * time.Millisecond
)

// A Nop is a set of kinds of ready-to-receive message (RFC 6581, section 9.2).
type Nop uint8

// The kinds, in order of preference.
const (
	NopWrite Nop = 1 << iota
	NopRead
	NopSend
	// NopNone stands alone: no peer-to-peer mode.
	NopNone

	NopAll = NopWrite | NopRead | NopSend
)

// String returns a list such as "write,read", or "none". Zero is all three.
func (n Nop) String() string {
	var names []string
	for i, name := range []string{"write", "read", "send", "none"} {
		if cmp.Or(n, NopAll)&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}

// An Offer is what one side brings to the handshake. Each field means what the
// field of the same name in cm.Params does, zero values included.
type Offer struct {
	PrivateData     []byte
	LongPrivateData bool
	IRD, ORD        int
	MaxRevision     int
	Nop             Nop
	RequireNop      bool
	NoCRC           bool
	Markers         bool
	SendFirst       bool
	SendFirstDelay  time.Duration
	NoNudge         bool
	DeadPeerTimeout time.Duration
}

// Enhanced reports whether a request made from o carries IRD and ORD.
func (o *Offer) Enhanced() bool { return o.MaxRevision != 1 }

// Check returns a cmerr.Invalid error if o cannot be sent. enhanced tells
// whether the frame will carry IRD and ORD: [Offer.Enhanced] for a request, and
// [Peer.Enhanced] for a reply.
func (o *Offer) Check(enhanced bool) error {
	limit, long := portablePrivateData, longPrivateData
	if enhanced {
		limit, long = limit-depthsSize, long-depthsSize
	}
	switch n := len(o.PrivateData); {
	case n > long:
		return invalid("%d bytes of private data are too many: the frame holds %d", n, long)
	case n > limit && !o.LongPrivateData:
		return invalid("%d bytes of private data are too many: Linux peers take %d (the long private data option allows %d)", n, limit, long)
	case o.IRD < NoReads || o.IRD > MaxReads:
		return invalid("IRD %d is out of range: the most is %d", o.IRD, MaxReads)
	case o.ORD < NoReads || o.ORD > MaxReads:
		return invalid("ORD %d is out of range: the most is %d", o.ORD, MaxReads)
	case o.Nop&^NopAll != 0 && o.Nop != NopNone:
		return invalid("the nop set %#x is neither none nor a mix of write, read and send", uint8(o.Nop))
	case o.RequireNop && (o.Nop == NopNone || o.MaxRevision == 1):
		return invalid("a nop cannot be required when it is turned off or MPA is held to revision 1")
	case o.SendFirstDelay < 0:
		return invalid("the send-first delay %v is negative", o.SendFirstDelay)
	case o.DeadPeerTimeout > 0 && o.DeadPeerTimeout < minDeadPeerTimeout, o.DeadPeerTimeout > maxDeadPeerTimeout:
		return invalid("the dead-peer timeout %v is out of range: it must be from 1s to 24 days", o.DeadPeerTimeout)
	}
	return checkRevision(o.MaxRevision)
}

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
	return checkRevision(s.MaxRevision)
}

func checkRevision(rev int) error {
	if rev < 0 || rev > 2 {
		return invalid("MPA revision %d does not exist: use 1 or 2", rev)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, format, args...)
}
