package routing

import (
	"net/netip"
	"syscall"

	"golang.org/x/sys/windows"
)

// openUDP returns a socket of addr's family. Package net cannot make one under
// Wine, which lacks an option that it sets.
func openUDP(addr netip.Addr) (syscall.Handle, error) {
	fd, err := windows.WSASocket(int32(addressFamily(addr)), windows.SOCK_DGRAM, 0, nil, 0, windows.WSA_FLAG_NO_HANDLE_INHERIT)
	return syscall.Handle(fd), err
}

func closeSocket(fd syscall.Handle) { _ = syscall.Closesocket(fd) }
