//go:build !linux

package routing

import (
	"errors"
	"net/netip"
	"runtime"

	"github.com/warpcm/warpcm/api/cmerr"
)

var errUnsupported = cmerr.New(cmerr.Invalid, cmerr.PhaseRoute,
	"this use of the kernel's tables needs Linux, and this is %s: %w", runtime.GOOS, errors.ErrUnsupported)

// Owner fails on this system.
func (*Kernel) Owner(netip.Addr) (portIndex int, err error) { return 0, errUnsupported }

// HashesByPorts reports false on this system.
func (*Kernel) HashesByPorts(netip.Addr) bool { return false }

// CanWriteNeighbors reports false on this system.
func (*Kernel) CanWriteNeighbors() bool { return false }

// EphemeralPorts returns the range that RFC 6335 sets aside.
func (*Kernel) EphemeralPorts() (first, last uint16) { return 49152, 65535 }

// Port fails on this system.
func (*Kernel) Port(string) (Port, error) { return Port{}, errUnsupported }

// NeighborTimers fails on this system.
func (*Kernel) NeighborTimers(int, netip.Addr) (NeighborTimers, error) {
	return NeighborTimers{}, errUnsupported
}

// Learn fails on this system.
func (*Kernel) Learn(Neighbor) error { return errUnsupported }

// Watch is the function [Watch] on this system.
func (*Kernel) Watch(report func(Change)) (*Monitor, error) { return Watch(report) }

// Recheck reports false on this system.
func (*Kernel) Recheck(Flow, Route) bool { return false }
