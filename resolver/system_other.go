//go:build !linux

package resolver

import (
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// applyQuery sets the options of a socket that routing looks at.
func applyQuery(fd uintptr, q Query) error {
	if q.Mark != 0 {
		return cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "a firewall mark needs Linux, and this is %s: %w", runtime.GOOS, errors.ErrUnsupported)
	}
	if q.Device != "" {
		ports, err := routing.PortablePorts()
		if err != nil {
			return err
		}
		i := slices.IndexFunc(ports, func(p routing.Port) bool { return p.Name == q.Device })
		if i < 0 {
			return cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "this host has no port named %.64q: %w", q.Device, syscall.ENODEV)
		}
		if err := setDevice(fd, ports[i].Index); err != nil {
			return cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "cannot bind a socket to port %q on %s: %w", q.Device, runtime.GOOS, err)
		}
	}
	if q.TOS != 0 {
		if err := setTOS(fd, q.TOS); err != nil {
			return cmerr.Wrap(err, cmerr.PhaseBind, "setting type of service %#x", q.TOS)
		}
	}
	return nil
}

// either returns nil if an option could be set for one family or the other.
func either(ipv4, ipv6 error) error {
	if ipv4 == nil {
		return nil
	}
	return ipv6
}

// Only Linux has the rest.

func provokeKernel(*route) error { return errors.ErrUnsupported }
func hasNetRaw() bool            { return false }
func hasChown() bool             { return false }
func canOwnSocket(uint32) bool   { return false }

func (*Resolver) rehearseConnect(netip.Addr, Query) (netip.Addr, error) {
	return netip.Addr{}, errors.ErrUnsupported
}
