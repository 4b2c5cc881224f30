//go:build !linux && !windows

package routing

import "net/netip"

// A Kernel is a connection to the kernel's tables. There is none on this system.
type Kernel struct{}

// Open fails on this system.
func Open() (*Kernel, error) { return nil, errUnsupported }

// Close does nothing on this system.
func (*Kernel) Close() error { return nil }

// Route fails on this system.
func (*Kernel) Route(Flow) (Route, error) { return Route{}, errUnsupported }

// Rules fails on this system.
func (*Kernel) Rules() (*Rules, error) { return nil, errUnsupported }

// Ports fails on this system.
func (*Kernel) Ports() ([]Port, error) { return nil, errUnsupported }

// Neighbor fails on this system.
func (*Kernel) Neighbor(int, netip.Addr) (Neighbor, error) { return Neighbor{}, errUnsupported }

// Neighbors fails on this system.
func (*Kernel) Neighbors() ([]Neighbor, error) { return nil, errUnsupported }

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
