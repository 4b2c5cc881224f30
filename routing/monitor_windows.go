package routing

import (
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A Monitor reports changes to Windows' ports, addresses and routes. Windows
// announces none to its neighbour table.
type Monitor struct {
	id      uintptr // its key in monitors
	handles []windows.Handle
	cancel  sync.Once

	mu     sync.Mutex // keeps calls of report from overlapping
	report func(Change)
}

// Windows keeps a callback's context for longer than it may keep a Go pointer,
// so the context is a number that names a monitor.
var (
	monitors      sync.Map // of *Monitor
	lastMonitorID atomic.Uintptr
)

// A subscription is one of the Notify*Change calls, with its callback. A
// process can make only so many callbacks, and can never free one.
type subscription struct {
	proc
	callback uintptr
}

var subscriptions = sync.OnceValue(func() []subscription {
	return []subscription{
		{lazy("NotifyIpInterfaceChange"), windows.NewCallback(func(id uintptr, row *windows.MibIpInterfaceRow, _ uintptr) uintptr {
			if row == nil {
				return notify(id, Change{Kind: ChangesLost})
			}
			// Even a deletion may be of only one family, so the port is read again.
			return notify(id, Change{Kind: LinkChanged, PortIndex: int(row.InterfaceIndex)})
		})},
		{lazy("NotifyUnicastIpAddressChange"), windows.NewCallback(func(id, _, _ uintptr) uintptr { return notify(id, Change{Kind: AddressChanged}) })},
		{lazy("NotifyRouteChange2"), windows.NewCallback(func(id, _, _ uintptr) uintptr { return notify(id, Change{Kind: RouteChanged}) })},
	}
})

func notify(id uintptr, c Change) uintptr {
	if m, ok := monitors.Load(id); ok {
		m := m.(*Monitor)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.report(c)
	}
	return 0
}

// Watch calls report for every change until the monitor is closed. Calls never
// overlap. report must return quickly, and must not call the monitor's methods.
func Watch(report func(Change)) (*Monitor, error) {
	m := &Monitor{id: lastMonitorID.Add(1), report: report}
	monitors.Store(m.id, m)
	for _, s := range subscriptions() {
		var handle windows.Handle
		err := s.call(windows.AF_UNSPEC, s.callback, m.id, 0, uintptr(unsafe.Pointer(&handle)))
		if err == nil && handle == 0 { // Wine agrees, and then reports nothing
			err = fmt.Errorf("%s: %w", s.Name, windows.ERROR_NOT_SUPPORTED)
		}
		if err != nil {
			_ = m.Close()
			return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "subscribing to the system's routing changes")
		}
		m.handles = append(m.handles, handle)
	}
	return m, nil
}

// Sync does nothing on Windows, which reports changes on threads of its own.
func (*Monitor) Sync() {}

// Close stops the reports, and waits for one that is under way.
func (m *Monitor) Close() error {
	m.cancel.Do(func() {
		for _, handle := range m.handles {
			_ = windows.CancelMibChangeNotify2(handle) // fails only for a wrong handle
		}
		monitors.Delete(m.id)
	})
	return nil
}
