//go:build !linux

package resolver

import (
	"errors"
	"net/netip"
)

// New fails on this system before it reaches any of these.

func applyQuery(uintptr, Query) error { return errors.ErrUnsupported }
func provokeKernel(*route) error      { return errors.ErrUnsupported }
func hasNetRaw() bool                 { return false }
func hasChown() bool                  { return false }
func canOwnSocket(uint32) bool        { return false }

func rehearseConnect(netip.Addr, Query) (netip.Addr, error) {
	return netip.Addr{}, errors.ErrUnsupported
}
