package local

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// maxSourcePorts is how many source ports a connection tries by number.
const maxSourcePorts = 1024

// someSourcePorts returns ports that Linux might pick for a connection, starting
// at a random one. It returns none on other systems.
func (b *Backend) someSourcePorts() (ports []uint16) {
	var first, last int
	if _, err := fmt.Sscan(b.Sysctl("ipv4/ip_local_port_range"), &first, &last); err != nil || first > last {
		return nil
	}
	reserved := parsePortList(b.Sysctl("ipv4/ip_local_reserved_ports"))
	count := last - first + 1
	for i, start := 0, rand.N(count); i < count && len(ports) < maxSourcePorts; i++ {
		if port := first + (start+i)%count; !reserved[port] {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}

// parsePortList reads the kernel's form of a set, such as "80,8000-8080".
func parsePortList(list string) map[int]bool {
	set := map[int]bool{}
	for item := range strings.SplitSeq(list, ",") {
		var first, last int
		if n, _ := fmt.Sscanf(item, "%d-%d", &first, &last); n > 0 {
			for port := first; port <= max(first, last); port++ {
				set[port] = true
			}
		}
	}
	return set
}
