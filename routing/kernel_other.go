//go:build !linux

package routing

import (
	"errors"
	"net/netip"
	"runtime"

	"github.com/warpcm/warpcm/api/cmerr"
)

var errUnsupported = cmerr.New(cmerr.Invalid, cmerr.PhaseRoute,
	"routes and neighbours can be read only on Linux, not on %s: %w", runtime.GOOS, errors.ErrUnsupported)

// A Kernel is a connection to the kernel's tables. There is none on this system.
type Kernel struct{}

// Open fails on this system.
func Open() (*Kernel, error) { return nil, errUnsupported }

// Close does nothing on this system.
func (*Kernel) Close() error { return nil }

// Route fails on this system.
func (*Kernel) Route(Flow) (Route, error) { return Route{}, errUnsupported }

// Owner fails on this system.
func (*Kernel) Owner(netip.Addr) (portIndex int, err error) { return 0, errUnsupported }

// HashesByPorts reports false on this system.
func (*Kernel) HashesByPorts(netip.Addr) bool { return false }

// Rules fails on this system.
func (*Kernel) Rules() (*Rules, error) { return nil, errUnsupported }

// Ports fails on this system.
func (*Kernel) Ports() ([]Port, error) { return nil, errUnsupported }

// Neighbor fails on this system.
func (*Kernel) Neighbor(int, netip.Addr) (Neighbor, error) { return Neighbor{}, errUnsupported }

// Neighbors fails on this system.
func (*Kernel) Neighbors() ([]Neighbor, error) { return nil, errUnsupported }

// CanWriteNeighbors reports false on this system.
func (*Kernel) CanWriteNeighbors() bool { return false }

// Learn fails on this system.
func (*Kernel) Learn(Neighbor) error { return errUnsupported }

// Solicit fails on this system.
func (*Kernel) Solicit(int, netip.Addr) error { return errUnsupported }

// A Monitor reports changes to the kernel's tables. There is none on this system.
type Monitor struct{}

// Watch fails on this system.
func Watch(func(Change)) (*Monitor, error) { return nil, errUnsupported }

// Sync does nothing on this system.
func (*Monitor) Sync() {}

// Close does nothing on this system.
func (*Monitor) Close() error { return nil }
