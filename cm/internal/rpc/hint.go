package rpc

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// These say what is likely wrong with an address that does not parse. A hint is
// empty, or ready to be put at the end of a message.

const (
	nameHint      = "; for a host name, call Resolve and use one of the addresses that it gives"
	portRangeHint = "; a port is a number up to 65535"
)

// hostName wants a letter in the last label, which a mistyped IPv4 address lacks.
var hostName = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

// hostHint is for what should be an IP address.
func hostHint(s string) string {
	if len(s) > maxMessage {
		return ""
	}
	if _, err := netip.ParseAddrPort(s); err == nil {
		return "; leave out the port"
	}
	if hostName.MatchString(s) {
		return nameHint
	}
	return ""
}

// addressHint is for what should be an IP address and a port.
func addressHint(s string) string {
	if len(s) > maxMessage {
		return ""
	}
	if a, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		if a.Is6() {
			return "; an IPv6 address goes in brackets, and a port after it"
		}
		return "; the port is missing"
	}
	if _, err := strconv.ParseUint(s, 10, 16); err == nil {
		return "; a port by itself needs a colon before it"
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		return hostHint(s)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return portRangeHint + hostHint(host)
	}
	return hostHint(host)
}
