package doctor

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// This file covers the faults in how this host uses its own names and ports.

// LoopbackName reports whether host is a name that seems meant for other hosts to
// use, and yet stands for a loopback address. Debian gives a host's own name 127.0.1.1.
func LoopbackName(host string, ip netip.Addr) bool {
	if _, err := netip.ParseAddr(host); err == nil || host == "" {
		return false
	}
	host = strings.ToLower(host)
	return ip.Unmap().IsLoopback() && !strings.Contains(host, "localhost") && !strings.Contains(host, "loopback")
}

// ListenEverywhere is the advice for a listener that a name has put on a loopback address.
const ListenEverywhere = "Listen on ':PORT' or on an IP address, or give the name this host's real address in /etc/hosts."

func loopbackName(host string, ip netip.Addr) Problem {
	return Problem{"loopback_name", fmt.Sprintf("the name %s maps to the loopback address %v, so no other host can reach a listener that uses it, and a connection to it stays on this host", host, ip),
		ListenEverywhere}
}

// loopbackListener returns a loopback address on which this host listens on the port.
func loopbackListener(port uint16) (netip.Addr, bool) {
	const listening = "0A"
	for _, line := range slices.Concat(procLines("net/tcp"), procLines("net/tcp6")) {
		if len(line) < 4 || line[3] != listening {
			continue
		}
		addrHex, portHex, _ := strings.Cut(line[1], ":")
		b, _ := hex.DecodeString(addrHex)
		for i := 0; i+4 <= len(b); i += 4 { // the kernel prints each word as a number
			binary.NativeEndian.PutUint32(b[i:], binary.BigEndian.Uint32(b[i:]))
		}
		ip, _ := netip.AddrFromSlice(b)
		if n, _ := strconv.ParseUint(portHex, 16, 16); uint16(n) == port && ip.Unmap().IsLoopback() {
			return ip.Unmap(), true
		}
	}
	return netip.Addr{}, false
}

func noSourcePorts(err error, remote netip.AddrPort) Problem {
	text := err.Error()
	if bounds := sysctl("ipv4/ip_local_port_range"); len(bounds) == 2 {
		text += fmt.Sprintf("; the range is %s to %s", bounds[0], bounds[1])
	}
	return Problem{"source_ports_exhausted", text, fmt.Sprintf(
		"'ss -tanp dst %v' shows what holds them. Close connections or keep them for longer, widen net.ipv4.ip_local_port_range, or use another source address with --from.", remote)}
}
