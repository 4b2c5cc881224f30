//go:build unix

package routing

import (
	"net/netip"
	"syscall"
)

// openUDP returns a socket of addr's family.
func openUDP(addr netip.Addr) (int, error) {
	syscall.ForkLock.RLock() // macOS has no SOCK_CLOEXEC
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(addressFamily(addr), syscall.SOCK_DGRAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	return fd, err
}

func closeSocket(fd int) { _ = syscall.Close(fd) }
