package routing

import (
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Attributes of linux/fib_rules.h that package unix lacks.
const (
	fraSourcePortMask      = 28
	fraDestinationPortMask = 29
)

// Rules reads the policy rules.
func (k *Kernel) Rules() (*Rules, error) {
	// A struct fib_rule_hdr has the size of a struct rtmsg, and starts like one.
	list, err := dump(k, unix.RTM_GETRULE, decodeRule, &nl.RtMsg{})
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) { // a kernel built without policy routing
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "listing the policy rules")
	}
	rules := new(Rules)
	for _, r := range list {
		s := &rules.v6
		if r.family == unix.AF_INET {
			s = &rules.v4
		}
		s.sourceTables = append(s.sourceTables, r.sourceTables...)
		s.sourcePorts = append(s.sourcePorts, r.sourcePorts...)
		s.destinationPorts = append(s.destinationPorts, r.destinationPorts...)
	}
	return rules, nil
}

type rule struct {
	family uint8
	selectors
}

func decodeRule(b []byte) (rule, error) {
	header, attrs, err := split(b, unix.SizeofRtMsg)
	if err != nil {
		return rule{}, err
	}
	if !isIP(header[0]) {
		return rule{}, errOtherFamily
	}
	r := rule{family: header[0]}
	r.sourcePorts = decodePortRange(attrs[unix.FRA_SPORT_RANGE], attrs[fraSourcePortMask])
	r.destinationPorts = decodePortRange(attrs[unix.FRA_DPORT_RANGE], attrs[fraDestinationPortMask])
	if sourceBits := header[2]; sourceBits != 0 {
		r.sourceTables = []uint32{attrs.uint32(unix.FRA_TABLE)}
	}
	return r, nil
}

func decodePortRange(bounds, mask []byte) portRanges {
	if len(bounds) < 4 {
		return nil
	}
	masked := len(mask) >= 2 && native.Uint16(mask) != 0xffff
	return portRanges{{native.Uint16(bounds), native.Uint16(bounds[2:]), masked}}
}
