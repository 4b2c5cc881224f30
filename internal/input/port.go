package input

import (
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
)

// Port reads a TCP port: a number, or a service's name from /etc/services.
func Port(s string) (uint16, error) {
	if s = Trim(s); s == "" {
		return 0, errors.New("the port is missing")
	}
	if n, err := Number[uint16](s, 0, math.MaxUint16); err == nil {
		return n, nil
	}
	if n, ok := service(s); ok {
		return n, nil
	}
	return 0, fmt.Errorf("the port %q is not a number from 0 to 65535, nor a service in /etc/services", s)
}

func service(name string) (uint16, bool) {
	n, err := net.LookupPort("tcp", fold(name))
	return uint16(n), err == nil && n > 0
}

var portRange = regexp.MustCompile(`^(\d+)(?:(?: ?(?:-|–|:|\.\.|to) ?| )(\d+))?$`)

// PortRange reads LOW-HIGH or a single port. A colon, two dots or a space may
// stand for the hyphen, as they do for iptables, a shell and sysctl.
func PortRange(s string) (low, high uint16, err error) {
	if match := portRange.FindStringSubmatch(fold(s)); match != nil {
		if match[2] == "" {
			match[2] = match[1]
		}
		low, lowErr := Port(match[1])
		high, highErr := Port(match[2])
		if lowErr == nil && highErr == nil && 0 < low && low <= high {
			return low, high, nil
		}
	}
	return 0, 0, errors.New("give ports from 1 to 65535, the lower first, such as 40000-40099")
}
