package cm

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// LookupHost returns the addresses that [Manager.Dial] would try for host, in
// order. host is a name, which the system looks up, or an IP address with or
// without brackets. There is at least one address unless there is an error.
func LookupHost(ctx context.Context, host string) ([]netip.Addr, error) {
	ips, _, err := lookupHost(ctx, unbracket(host))
	return ips, err
}

// lookupHost also returns the time spent, which is zero for an IP address.
func lookupHost(ctx context.Context, host string) ([]netip.Addr, time.Duration, error) {
	ip, err := netip.ParseAddr(host)
	switch {
	case err == nil:
		return []netip.Addr{ip.Unmap()}, 0, nil
	case strings.Trim(host, "0123456789.") == "" || strings.ContainsFunc(host, notInName):
		return nil, 0, badAddress(host, "it is neither an IP address nor a host name")
	}
	start := time.Now()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		code, cause := cmerr.NoHost, err.Error()
		if dns, ok := errors.AsType[*net.DNSError](err); ok {
			cause = dns.Err
		}
		if ctx.Err() != nil {
			code = cmerr.CodeOf(ctx.Err())
		}
		e := cmerr.New(code, cmerr.PhaseName, "cannot find the address of %q: %s", host, cause)
		e.Err = err
		return nil, 0, e
	}
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	return ips, time.Since(start), nil
}

func notInName(r rune) bool { return r <= ' ' || strings.ContainsRune(`:/%[]@,\`, r) }

// splitAddress splits "host:port". The host may be empty, and the port may be
// the name of a service.
func splitAddress(ctx context.Context, address string) (host string, port uint16, err error) {
	s := strings.TrimSpace(address)
	colon := strings.LastIndexByte(s, ':')
	switch {
	case s == "":
		return "", 0, badAddress(address, "it is empty; write host:port")
	case strings.Contains(s, "://"):
		return "", 0, badAddress(address, "it is a URL; write only host:port")
	case colon < 0 && strings.Trim(s, "0123456789") == "":
		return "", 0, badAddress(address, "a port needs a colon before it, as in :"+s+" or host:"+s)
	case colon < 0, colon == len(s)-1 && !strings.HasSuffix(s, "::"), strings.HasSuffix(s, "]"):
		return "", 0, badAddress(address, "the port is missing; write host:port")
	case !strings.HasPrefix(s, "[") && strings.Count(s, ":") > 1:
		return "", 0, badAddress(address, "an IPv6 address needs brackets and then a port, as in [2001:db8::1]:7174")
	}
	host = unbracket(s[:colon])
	if ip, _, _ := strings.Cut(host, "%"); strings.ContainsAny(ip, "[]") { // a port's name may have any
		return "", 0, badAddress(address, "its brackets do not match; write [address]:port")
	}
	service := strings.TrimSpace(s[colon+1:])
	if n, err := strconv.ParseUint(service, 10, 16); err == nil {
		return host, uint16(n), nil
	}
	n, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil || n == 0 {
		return "", 0, badAddress(address, "the port is neither a number from 0 to 65535 nor a known service")
	}
	return host, uint16(n), nil
}

// lookupLocal returns the address to bind. Its IP address is invalid if there
// is no host. Of a name's addresses it prefers IPv4, as package net does.
func (m *Manager) lookupLocal(ctx context.Context, address string) (netip.AddrPort, error) {
	ctx, call := m.begin(ctx)
	defer call.End()
	host, port, err := splitAddress(ctx, address)
	if err != nil || host == "" {
		return netip.AddrPortFrom(netip.Addr{}, port), err
	}
	ips, _, err := lookupHost(ctx, host)
	if err != nil {
		return netip.AddrPort{}, m.explain(err)
	}
	for _, ip := range ips {
		if ip.Is4() {
			return netip.AddrPortFrom(ip, port), nil
		}
	}
	return netip.AddrPortFrom(ips[0], port), nil
}

// parseSource reads [Params.LocalAddr].
func parseSource(address string) (netip.AddrPort, error) {
	s := strings.TrimSpace(address)
	if s == "" {
		return netip.AddrPort{}, nil
	}
	if ip, err := netip.ParseAddr(unbracket(s)); err == nil {
		return netip.AddrPortFrom(ip.Unmap(), 0), nil
	}
	if ap, err := netip.ParseAddrPort(s); err == nil {
		return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port()), nil
	}
	if port, err := strconv.ParseUint(s[1:], 10, 16); err == nil && s[0] == ':' {
		return netip.AddrPortFrom(netip.Addr{}, uint16(port)), nil
	}
	return netip.AddrPort{}, badAddress(address, "a source is IP, IP:port, [IPv6]:port or :port")
}

// unbracket removes spaces and one pair of brackets from around a host.
func unbracket(host string) string {
	host = strings.TrimSpace(host)
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		return strings.TrimSpace(host[1 : len(host)-1])
	}
	return host
}

func badAddress(address, why string) error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseName, "cannot use the address %.300q: %s", address, why)
}
