//go:build !linux

package tcpinfo

import (
	"errors"
	"net/netip"
)

// Of reports false.
func Of(int) (Info, bool) { return Info{}, false }

// Find fails with [errors.ErrUnsupported].
func Find(_, _ netip.AddrPort, _ int) (_ Info, uid uint32, _ error) {
	return Info{}, 0, errors.ErrUnsupported
}
