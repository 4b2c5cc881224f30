package input

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// examplePort stands in messages for the port that the user left out.
const examplePort = "7174"

// An Endpoint is a host with an optional port.
type Endpoint struct {
	Host    string // a name, or an address without brackets; empty means every local address
	Port    uint16
	HasPort bool
}

// String returns host:port, with brackets around an IPv6 address.
func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// IP returns the host's address, and false if the host is a name or empty.
func (e Endpoint) IP() (netip.Addr, bool) {
	ip, err := netip.ParseAddr(e.Host)
	return ip, err == nil
}

// Host reads HOST or HOST:PORT. Text that is a whole IPv6 address is taken as
// one, even if its last group could be a port.
func Host(s string) (Endpoint, error) {
	e, err := parse(s)
	if err == nil && e.Host == "" {
		err = fmt.Errorf("%q has no host; give a name or an address, such as 192.0.2.1", s)
	}
	return e, err
}

// Remote reads the HOST:PORT of a peer.
func Remote(s string) (Endpoint, error) {
	e, err := Host(s)
	switch {
	case err != nil:
		return e, err
	case !e.HasPort:
		return e, missingPort(e.Host)
	case e.Port == 0:
		return e, fmt.Errorf("%s: port 0 is for listeners, where it picks a free port; give the port that the listener printed", e)
	}
	return e, nil
}

// Local reads the HOST:PORT, :PORT or PORT of a listener.
func Local(s string) (Endpoint, error) {
	e, err := parse(s)
	if err == nil && !e.HasPort {
		err = missingPort(e.Host)
	}
	return e, err
}

// IP reads an address, with or without brackets, and an optional port.
func IP(s string) (netip.AddrPort, error) {
	e, err := Host(s)
	if err != nil {
		return netip.AddrPort{}, err
	}
	ip, ok := e.IP()
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("%q is not an IP address", e.Host)
	}
	return netip.AddrPortFrom(ip, e.Port), nil
}

func missingPort(host string) error {
	if i := strings.LastIndexByte(host, ':'); i >= 0 {
		if _, err := netip.ParseAddr(host[:i]); err == nil && isNumber(host[i+1:]) {
			return fmt.Errorf("%s reads as an IPv6 address with no port; if %s is the port, write [%s]:%[2]s", host, host[i+1:], host[:i])
		}
	}
	return fmt.Errorf("%s has no port; write it as in %s", host, net.JoinHostPort(host, examplePort))
}

func parse(s string) (Endpoint, error) {
	s = strings.TrimSpace(s)
	if s == "" {
		return Endpoint{}, errors.New("the address is empty")
	}
	if scheme, _, ok := strings.Cut(s, "://"); ok {
		return Endpoint{}, fmt.Errorf("%q is a URL; leave out %q", s, scheme+"://")
	}
	host, port, hasPort, err := split(s)
	if err != nil {
		return Endpoint{}, err
	}
	e := Endpoint{Host: strings.TrimSpace(host), HasPort: hasPort}
	if err := checkHost(e.Host); err != nil {
		return Endpoint{}, err
	}
	if hasPort {
		e.Port, err = parsePort(port)
	}
	return e, err
}

func parsePort(s string) (uint16, error) {
	s = strings.TrimSpace(s)
	if s == "" {
		return 0, errors.New("the port is missing")
	}
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil {
		return 0, fmt.Errorf("the port %q is not a number from 0 to 65535", s)
	}
	return uint16(n), nil
}

func split(s string) (host, port string, hasPort bool, err error) {
	if rest, ok := strings.CutPrefix(s, "["); ok {
		if host, rest, ok = strings.Cut(rest, "]"); !ok {
			return "", "", false, fmt.Errorf("%q has no closing bracket", s)
		}
		rest = strings.TrimSpace(rest)
		if port, hasPort = strings.CutPrefix(rest, ":"); !hasPort && rest != "" {
			return "", "", false, fmt.Errorf("%q needs a colon between the bracket and the port", s)
		}
		return host, port, hasPort, nil
	}
	if isNumber(s) {
		return "", s, true, nil
	}
	i := strings.LastIndexByte(s, ':')
	if i < 0 {
		return s, "", false, nil
	}
	// No interface name holds a colon, so one after the zone starts the port.
	if ip, err := netip.ParseAddr(s); err == nil && !strings.Contains(ip.Zone(), ":") {
		return s, "", false, nil
	}
	host, port = s[:i], s[i+1:]
	if _, err := netip.ParseAddr(strings.TrimSpace(host)); err != nil && strings.Contains(host, ":") {
		return s, "", false, nil // a faulty IPv6 address: report it whole
	}
	return host, port, true, nil
}

// checkHost refuses what is neither an address nor a name, so that a mistyped
// address is not sent to the name service.
func checkHost(host string) error {
	if strings.ContainsFunc(host, unicode.IsSpace) {
		return fmt.Errorf("%q has a space in it", host)
	}
	if strings.ContainsFunc(host, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("%q has an unprintable character in it", host)
	}
	if strings.ContainsAny(host, "[]") {
		return fmt.Errorf("%q has a stray bracket; write IPv6 as in [2001:db8::1]:%s", host, examplePort)
	}
	if ip, _, ok := strings.Cut(host, "/"); ok {
		return fmt.Errorf("%q is a prefix or a path; give only the host, %q", host, ip)
	}
	_, err := netip.ParseAddr(host)
	if err == nil || host == "" {
		return nil
	}
	if strings.ContainsAny(host, ":%") || strings.Trim(host, "0123456789.") == "" {
		cause := strings.TrimPrefix(err.Error(), fmt.Sprintf("ParseAddr(%q): ", host))
		return fmt.Errorf("%q is not a valid IP address: %s", host, cause)
	}
	return nil
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// Reachable returns those of a name's addresses that have the IP version of
// source. If there is none, or no source, it returns them all.
func Reachable(ips []netip.Addr, source netip.Addr) []netip.Addr {
	same := slices.DeleteFunc(slices.Clone(ips), func(ip netip.Addr) bool { return ip.Is4() != source.Unmap().Is4() })
	if !source.IsValid() || len(same) == 0 {
		return ips
	}
	return same
}
