//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"encoding/binary"
	"net"
	"net/netip"
	"syscall"
)

// parseAddress converts a socket address. NULL and AF_UNSPEC give the zero AddrPort.
func parseAddress(sa *C.struct_sockaddr) (netip.AddrPort, error) {
	switch {
	case sa == nil || sa.sa_family == syscall.AF_UNSPEC:
		return netip.AddrPort{}, nil
	case sa.sa_family == syscall.AF_INET:
		in := cast[syscall.RawSockaddrInet4](sa)
		return netip.AddrPortFrom(netip.AddrFrom4(in.Addr), swapPort(in.Port)), nil
	case sa.sa_family != syscall.AF_INET6:
		return netip.AddrPort{}, refuse(syscall.EAFNOSUPPORT, "the address family %d is neither AF_INET nor AF_INET6", sa.sa_family)
	}
	in := cast[syscall.RawSockaddrInet6](sa)
	addr := netip.AddrFrom16(in.Addr).Unmap()
	err := addZone(&addr, in.Scope_id)
	return netip.AddrPortFrom(addr, swapPort(in.Port)), err
}

// addZone names the port of a link-local IPv6 address, if its index is known.
func addZone(addr *netip.Addr, index uint32) error {
	if index == 0 || !addr.Is6() || !addr.IsLinkLocalUnicast() {
		return nil
	}
	port, err := net.InterfaceByIndex(int(index))
	if err != nil {
		return refuse(syscall.ENODEV, "the scope %d of %v is no port of this host", index, addr)
	}
	*addr = addr.WithZone(port.Name)
	return nil
}

// storeAddress is the reverse of parseAddress.
func storeAddress(out *C.struct_sockaddr_storage, a netip.AddrPort) {
	*out = C.struct_sockaddr_storage{}
	switch addr := a.Addr(); {
	case addr.Is4():
		*cast[syscall.RawSockaddrInet4](out) = syscall.RawSockaddrInet4{Family: syscall.AF_INET, Port: swapPort(a.Port()), Addr: addr.As4()}
	case addr.Is6():
		in := syscall.RawSockaddrInet6{Family: syscall.AF_INET6, Port: swapPort(a.Port()), Addr: addr.As16()}
		if addr.Zone() != "" {
			if port, err := net.InterfaceByName(addr.Zone()); err == nil { // a port that has gone has no scope
				in.Scope_id = uint32(port.Index)
			}
		}
		*cast[syscall.RawSockaddrInet6](out) = in
	}
}

// swapPort converts between network and host byte order.
func swapPort(port uint16) uint16 {
	return binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(make([]byte, 0, 2), port))
}
