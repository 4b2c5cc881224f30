package resolver

import (
	"net/netip"
	"runtime"

	"github.com/warpcm/warpcm/routing"
)

// A system is the operating system, as far as resolution needs it. Each method
// has the contract of its namesake in package routing.
type system interface {
	Route(routing.Flow) (routing.Route, error)
	Rules() (*routing.Rules, error)
	Ports() ([]routing.Port, error)

	// Neighbor returns an entry in the state noarp, with no hardware address,
	// if the system will never tell what the address is.
	Neighbor(portIndex int, addr netip.Addr) (routing.Neighbor, error)
	Neighbors() ([]routing.Neighbor, error)
	Solicit(portIndex int, addr netip.Addr) error

	Watch(report func(routing.Change)) (monitor, error)
	Close() error
}

// A monitor reports changes, as a [routing.Monitor] does.
type monitor interface {
	Sync()
	Close() error
}

// An opener opens the calling thread's native system, or returns nil if there
// is none.
type opener func() (system, *routing.Kernel, error)

func openNative() (system, *routing.Kernel, error) {
	if portableOnly || runtime.GOOS != "linux" && runtime.GOOS != "windows" {
		return nil, nil, nil
	}
	kernel, err := routing.Open()
	if err != nil {
		return nil, nil, err
	}
	return native{kernel}, kernel, nil
}

// native is the system's own interface to its tables.
type native struct{ *routing.Kernel }

func (n native) Watch(report func(routing.Change)) (monitor, error) { return n.Kernel.Watch(report) }
