package routing

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

var iphlpapi = windows.NewLazySystemDLL("iphlpapi.dll")

// ipHelper holds the calls of IP Helper that package windows lacks, or that
// Wine does. Tests replace them, since Wine cannot show what Windows would do.
type ipHelper struct {
	getBestRoute2       func(portIndex uint32, source, dst *inetAddr, row *windows.MibIpForwardRow2, bestSource *inetAddr) error
	getIPNetEntry2      func(*netRow) error
	resolveIPNetEntry2  func(*netRow) error // nil if it is missing
	getIPInterfaceEntry func(*windows.MibIpInterfaceRow) error
}

func loadIPHelper() ipHelper {
	bestRoute, resolve := lazy("GetBestRoute2"), lazy("ResolveIpNetEntry2")
	netEntry, interfaceEntry := lazy("GetIpNetEntry2"), lazy("GetIpInterfaceEntry")
	h := ipHelper{
		getBestRoute2: func(portIndex uint32, source, dst *inetAddr, row *windows.MibIpForwardRow2, bestSource *inetAddr) error {
			return bestRoute.call(0, uintptr(portIndex), uintptr(unsafe.Pointer(source)), uintptr(unsafe.Pointer(dst)), 0,
				uintptr(unsafe.Pointer(row)), uintptr(unsafe.Pointer(bestSource)))
		},
		getIPNetEntry2:      func(row *netRow) error { return netEntry.call(uintptr(unsafe.Pointer(row))) },
		getIPInterfaceEntry: func(row *windows.MibIpInterfaceRow) error { return interfaceEntry.call(uintptr(unsafe.Pointer(row))) },
	}
	if resolve.Find() == nil {
		h.resolveIPNetEntry2 = func(row *netRow) error { return resolve.call(uintptr(unsafe.Pointer(row)), 0) }
	}
	return h
}

// A proc is a call of IP Helper that may be missing.
type proc struct{ *windows.LazyProc }

func lazy(name string) proc { return proc{iphlpapi.NewProc(name)} }

// call fails with an error that matches [errors.ErrUnsupported] if the call is
// missing, or says that it is not supported.
//
//go:uintptrescapes
func (p proc) call(args ...uintptr) error {
	if p.Find() != nil {
		return fmt.Errorf("%s: %w", p.Name, windows.ERROR_NOT_SUPPORTED)
	}
	switch result, _, _ := p.Call(args...); syscall.Errno(uint32(result)) {
	case 0:
		return nil
	case windows.ERROR_INVALID_FUNCTION: // Wine, for a table that it does not have
		return fmt.Errorf("%s: %w", p.Name, windows.ERROR_NOT_SUPPORTED)
	default:
		return fmt.Errorf("%s: %w", p.Name, syscall.Errno(uint32(result)))
	}
}

var (
	getIfTable2Ex            = lazy("GetIfTable2Ex")
	getUnicastIPAddressTable = lazy("GetUnicastIpAddressTable")
	getIPForwardTable2       = lazy("GetIpForwardTable2")
	getIPNetTable2           = lazy("GetIpNetTable2")
)

// readTable returns a copy of the rows of one of the MIB_*_TABLE structures.
// The selector is an address family or, for ports, a level of detail.
func readTable[Row any](p proc, selector int) ([]Row, error) {
	var table *struct {
		count uint32
		_     uint32 // every row is aligned to 8 bytes, on 32-bit systems too
		first Row
	}
	if err := p.call(uintptr(selector), uintptr(unsafe.Pointer(&table))); notFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer windows.FreeMibTable(unsafe.Pointer(table))
	return append([]Row(nil), unsafe.Slice(&table.first, table.count)...), nil
}

func notFound(err error) bool {
	return errors.Is(err, windows.ERROR_NOT_FOUND) || errors.Is(err, windows.ERROR_FILE_NOT_FOUND)
}

// An inetAddr is a SOCKADDR_INET: a sockaddr_in or a sockaddr_in6.
type inetAddr windows.RawSockaddrInet

func inetAddrOf(addr netip.Addr, portIndex int) *inetAddr {
	a := &inetAddr{Family: uint16(addressFamily(addr))}
	if addr.Is4() {
		a.v4().Addr = addr.As4()
	} else if a.v6().Addr = addr.As16(); needsZone(addr) {
		a.v6().Scope_id = uint32(portIndex)
	}
	return a
}

func (a *inetAddr) v4() *windows.RawSockaddrInet4 {
	return (*windows.RawSockaddrInet4)(unsafe.Pointer(a))
}
func (a *inetAddr) v6() *windows.RawSockaddrInet6 {
	return (*windows.RawSockaddrInet6)(unsafe.Pointer(a))
}

// addr returns the address without a zone, or the zero Addr for another family.
func (a *inetAddr) addr() netip.Addr {
	switch a.Family {
	case windows.AF_INET:
		return netip.AddrFrom4(a.v4().Addr)
	case windows.AF_INET6:
		return netip.AddrFrom16(a.v6().Addr)
	}
	return netip.Addr{}
}

// A netRow is a MIB_IPNET_ROW2, which has 88 bytes.
type netRow struct {
	address               inetAddr
	interfaceIndex        uint32
	_                     uint64 // the interface's LUID
	physicalAddress       [windows.IF_MAX_PHYS_ADDRESS_LENGTH]byte
	physicalAddressLength uint32
	state                 uint32 // an NL_NEIGHBOR_STATE
	flags                 uint8  // bit 0 is IsRouter
	_                     uint32 // ReachabilityTime
}
