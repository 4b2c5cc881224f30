package mpa

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Defaults for the zero values of an [Offer].
const (
	defaultReads          = 128
	defaultSendFirstDelay = 200 * time.Millisecond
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
	LargeSegments   bool
	SendFirst       bool
	SendFirstDelay  time.Duration
	NoNudge         bool
	DeadPeerTimeout time.Duration
}

// Enhanced reports whether a request made from o carries IRD and ORD.
func (o *Offer) Enhanced() bool { return o.MaxRevision != 1 }

// Check returns a cmerr.Invalid error if o cannot be sent. enhanced tells
// whether the frame will carry IRD and ORD: [Offer.Enhanced] for a request, and
// whether the request did for a reply.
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
	return CheckRevision(o.MaxRevision)
}

// CheckRevision returns a cmerr.Invalid error unless rev is 1, 2, or 0 for the default.
func CheckRevision(rev int) error {
	if rev < 0 || rev > 2 {
		return invalid("MPA revision %d does not exist: use 1 or 2", rev)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, format, args...)
}

// QuotaReason begins the private data with which warpcmd rejects a request that
// it has no room for. The flag that sets the limit follows.
const QuotaReason = "warpcmd is at a quota: "
