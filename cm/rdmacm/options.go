package rdmacm

import (
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

// settings holds an ID's options. A request starts with its listener's.
type settings struct {
	tos       uint8
	reuseAddr bool
	afOnly    bool
	timeout   time.Duration
	redial    time.Duration
	params    cm.Params
}

// The states in which an option can still take effect.
var (
	beforeBind      = []state{idle}
	beforeTCP       = []state{idle, bound, addrResolved, routeResolved}
	beforeHandshake = []state{idle, bound, listening, addrResolved, routeResolved, requested}
)

func (id *ID) set(name string, from []state, change func(*settings)) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if err := id.check(call{name, cmerr.PhaseBind, from}); err != nil {
		return err
	}
	change(&id.settings)
	return nil
}

// SetTOS is RDMA_OPTION_ID_TOS: the IPv4 type of service or IPv6 traffic
// class. It must precede [ID.Connect] or [ID.Listen]; accepted connections have
// their listener's.
func (id *ID) SetTOS(tos uint8) error {
	return id.set("SetTOS", beforeTCP, func(s *settings) { s.tos = tos })
}

// SetReuseAddr is RDMA_OPTION_ID_REUSEADDR: ids that all set it may bind one
// address, as long as none of them listens. It must precede binding.
func (id *ID) SetReuseAddr(on bool) error {
	return id.set("SetReuseAddr", beforeBind, func(s *settings) { s.reuseAddr = on })
}

// SetAFOnly is RDMA_OPTION_ID_AFONLY: the IPv6 wildcard leaves IPv4 alone. It
// must precede binding.
func (id *ID) SetAFOnly(on bool) error {
	return id.set("SetAFOnly", beforeBind, func(s *settings) { s.afOnly = on })
}

// SetACKTimeout is RDMA_OPTION_ID_ACK_TIMEOUT. As on any iWARP device, it has
// no effect, because TCP does the retransmitting.
func (id *ID) SetACKTimeout(uint8) error {
	return id.set("SetACKTimeout", alive, func(*settings) {})
}

// SetConnectTimeout bounds [ID.Connect] and [ID.Accept], which then end in
// [EventUnreachable]. Zero means 30 seconds. Accept never waits more than 10
// seconds for the peer's nop. It has no counterpart in C.
func (id *ID) SetConnectTimeout(d time.Duration) error {
	if err := checkTimeout("SetConnectTimeout", cmerr.PhaseTCP, d); err != nil {
		return err
	}
	return id.set("SetConnectTimeout", beforeHandshake, func(s *settings) { s.timeout = d })
}

// SetRedial makes [ID.Connect] try again, for up to d, while nothing listens on the
// peer's port. It is for a client that may be a little ahead of its server. A peer's
// reject is never retried. It has no counterpart in C.
func (id *ID) SetRedial(d time.Duration) error {
	if err := checkTimeout("SetRedial", cmerr.PhaseTCP, d); err != nil {
		return err
	}
	return id.set("SetRedial", beforeTCP, func(s *settings) { s.redial = d })
}

// SetParams chooses what librdmacm has no call for, such as DeadPeerTimeout,
// SendFirst or NoCRC, for the calls that follow. It ignores the fields that
// this package sets in other ways: QP, PD, PrivateData, IRD, ORD, LocalAddr and
// TOS. A request starts with its listener's.
func (id *ID) SetParams(p cm.Params) error {
	return id.set("SetParams", beforeHandshake, func(s *settings) { s.params = p })
}

func checkTimeout(name string, phase cmerr.Phase, d time.Duration) error {
	if d < 0 {
		return cmerr.New(cmerr.Invalid, phase, "%s: the timeout %v is negative", name, d)
	}
	return nil
}
