package input

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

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

// A form says which parts an address must have.
type form struct {
	needsHost, needsPort bool
	examplePort          uint16
}

func (f form) read(s string) (Endpoint, error) {
	s = Trim(s)
	e, err := parse(s)
	switch {
	case err != nil:
	case f.needsHost && e.Host == "":
		err = fmt.Errorf("%q has no host", s)
	case !f.needsPort || e.HasPort:
		return e, nil
	case Ambiguity(s) != "":
		return e, errors.New(Ambiguity(s))
	default:
		err = fmt.Errorf("%s has no port", s)
		if port, ok := service(s); ok && !f.needsHost {
			return e, fmt.Errorf("%s could be a host or a service; write :%d for the service, or %[1]s:%[3]d for the host", s, port, f.examplePort)
		}
	}
	return e, f.explain(s, err)
}

// Any reads an address that may lack its host or its port. The host * stands
// for every local address, as an empty one does.
func Any(s string) (Endpoint, error) { return form{}.read(s) }

// Host reads HOST or HOST:PORT. Text that is a whole IPv6 address is taken as
// one, even if its last group could be a port: see [Ambiguity].
func Host(s string) (Endpoint, error) { return form{needsHost: true}.read(s) }

// Remote reads the HOST:PORT of a peer.
func Remote(s string) (Endpoint, error) {
	e, err := form{true, true, examplePort}.read(s)
	if err == nil && e.Port == 0 {
		err = fmt.Errorf("%s: port 0 is for listeners, where it picks a free port; give the port that the listener printed", e)
	}
	return e, err
}

// Local reads the HOST:PORT, *:PORT, :PORT or PORT of a listener.
func Local(s string) (Endpoint, error) { return local(s, examplePort) }

func local(s string, examplePort uint16) (Endpoint, error) {
	e, err := form{false, true, examplePort}.read(s)
	switch ip, _ := e.IP(); {
	case err != nil:
	case ip.IsMulticast() || ip.Unmap() == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		err = fmt.Errorf("TCP cannot use a multicast or broadcast address; write :%d for every address of this host", e.Port)
	case ip.Unmap().Is6() && ip.IsLinkLocalUnicast() && ip.Zone() == "":
		err = fmt.Errorf("a link-local address needs a zone that names the port, as in [%v%%eth0]:%d", ip, e.Port)
	}
	return e, err
}

var metricsURL = regexp.MustCompile(`(?i)^(?:http://)?([^/]*)(?:/|/metrics)?$`)

// Metrics reads where to serve metrics, and returns it for net.Listen, or "" for
// nowhere. It takes what [Local] does, and the URL of the metrics. A bare port
// is on loopback, so that publishing them is a choice.
func Metrics(s string) (string, error) {
	s = Trim(s)
	if on, err := Bool(s); s == "" || fold(s) == "none" || err == nil && !on && !isNumber(s) {
		return "", nil
	} else if on {
		return "", errors.New("it needs a port or an address, such as 9174 or 192.0.2.1:9174")
	}
	if match := metricsURL.FindStringSubmatch(s); match != nil {
		s = match[1]
	}
	if isNumber(s) {
		s = "127.0.0.1:" + s
	} else if _, port, err := net.SplitHostPort(s); err == nil && port == "" {
		s += "0" // as for net.Listen
	}
	e, err := local(s, 9174)
	return e.String(), err
}

// IP reads an address, with or without brackets, and an optional port.
func IP(s string) (netip.AddrPort, error) {
	e, err := Host(s)
	if err != nil {
		return netip.AddrPort{}, err
	}
	ip, ok := e.IP()
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("%q is not an IP address, such as 192.0.2.1 or 2001:db8::1", e.Host)
	}
	return netip.AddrPortFrom(ip, e.Port), nil
}

func parse(s string) (Endpoint, error) {
	if s == "" {
		return Endpoint{}, errors.New("the address is empty")
	}
	if strings.Contains(s, "://") {
		return Endpoint{}, fmt.Errorf("%q is a URL", s)
	}
	host, port, hasPort, err := split(s)
	if err != nil {
		return Endpoint{}, err
	}
	e := Endpoint{Host: strings.TrimSpace(host), HasPort: hasPort}
	if e.Host == "*" {
		e.Host = ""
	}
	if err := checkHost(e.Host); err != nil {
		return Endpoint{}, err
	}
	if hasPort {
		e.Port, err = Port(port)
	}
	return e, err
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
		return fmt.Errorf("%q has a stray bracket", host)
	}
	if strings.Contains(host, "/") {
		return fmt.Errorf("%q is a prefix or a path", host)
	}
	_, err := netip.ParseAddr(host)
	if err == nil || host == "" {
		return nil
	}
	if i := strings.IndexFunc(host, notInHost); i >= 0 {
		stray, _ := utf8.DecodeRuneInString(host[i:])
		return fmt.Errorf("%q has %q in it, which no name or address has", host, stray)
	}
	if strings.ContainsAny(host, ":%") || strings.Trim(host, "0123456789.") == "" {
		cause := strings.TrimPrefix(err.Error(), fmt.Sprintf("ParseAddr(%q): ", host))
		return fmt.Errorf("%q is not a valid IP address: %s", host, cause)
	}
	return nil
}

func notInHost(r rune) bool {
	return !unicode.In(r, unicode.L, unicode.M, unicode.N) && !strings.ContainsRune("-_.:%", r)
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
