package resolver

import (
	"math/bits"

	"golang.org/x/sys/windows"
)

// setDevice has a socket of either family send by one port.
func setDevice(fd uintptr, portIndex int) error {
	const unicastInterface = 31 // IP_UNICAST_IF and IPV6_UNICAST_IF

	return either(
		windows.SetsockoptInt(windows.Handle(fd), windows.IPPROTO_IP, unicastInterface, int(bits.ReverseBytes32(uint32(portIndex)))), // in network order
		windows.SetsockoptInt(windows.Handle(fd), windows.IPPROTO_IPV6, unicastInterface, portIndex))
}

// setTOS never fails: Windows leaves the type of service to its QoS policies,
// and may ignore the option or refuse it.
func setTOS(fd uintptr, tos uint8) error {
	_ = windows.SetsockoptInt(windows.Handle(fd), windows.IPPROTO_IP, windows.IP_TOS, int(tos))
	return nil
}
