package resolver

import "golang.org/x/sys/unix"

// setDevice has a socket of either family use one port.
func setDevice(fd uintptr, portIndex int) error {
	return either(
		unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BOUND_IF, portIndex),
		unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_BOUND_IF, portIndex))
}
