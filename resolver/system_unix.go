//go:build unix && !linux

package resolver

import "golang.org/x/sys/unix"

// setTOS sets the type of service of a socket of either family.
func setTOS(fd uintptr, tos uint8) error {
	return either(
		unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TOS, int(tos)),
		unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int(tos)))
}
