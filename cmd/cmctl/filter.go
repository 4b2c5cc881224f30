package main

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os/user"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/input"
)

// An ownerFilter selects things by who holds them. The zero value selects all.
type ownerFilter struct {
	program string
	pid     int
	uid     *uint32
}

func (f *ownerFilter) addFlags(flags *pflag.FlagSet) {
	flags.Var(cli.Parsed(&f.program, "name", parseProgram), "program", "only those of the program `NAME`")
	flags.Var(cli.Parsed(&f.pid, "number", func(s string) (int, error) { return input.Number(s, 1, math.MaxInt32) }), "pid", "only those of the process `PID`")
	flags.Var(cli.Parsed(&f.uid, "user", parseUser), "user", "only those of `USER`, a name or a number")
}

func (f *ownerFilter) matches(uid uint32, pid int, program string) bool {
	return (f.uid == nil || *f.uid == uid) && (f.pid == 0 || f.pid == pid) &&
		(f.program == "" || f.program == program || processName(f.program) == program)
}

func parseProgram(s string) (string, error) {
	if s = input.Trim(s); s == "" {
		return "", errors.New("it needs a program's name, such as rping")
	}
	return s, nil
}

// processName returns what Linux calls a process that runs the given file.
func processName(file string) string {
	const kept = 15 // bytes
	name := path.Base(file)
	return strings.ToValidUTF8(name[:min(len(name), kept)], "\uFFFD")
}

func parseUser(s string) (*uint32, error) {
	number := s
	if u, err := user.Lookup(input.Trim(s)); err == nil {
		number = u.Uid
	}
	uid, err := input.Number[uint32](number, 0, math.MaxUint32)
	if err != nil {
		return nil, fmt.Errorf("there is no user %q; give a name or a number, such as root or 1000", s)
	}
	return &uid, nil
}

// A connFilter selects listeners and connections. The zero value selects all.
type connFilter struct {
	ownerFilter
	kind          client.Kind
	local, remote addrPattern
	dev           string
}

func (f *connFilter) addFlags(flags *pflag.FlagSet) {
	f.ownerFilter.addFlags(flags)
	flags.Var(cli.Parsed(&f.kind, "kind", func(s string) (client.Kind, error) {
		return input.Choice(s, client.KindListener, client.KindRequest, client.KindConnecting, client.KindHosted, client.KindHandedOff)
	}), "kind", "only one `KIND`: listener, request, connecting, hosted or handed_off")
	flags.Var(cli.Parsed(&f.local, "address", parseAddrPattern), "local", "only those whose local end is `ADDR`: IP, IP:PORT, :PORT or a subnet")
	flags.Var(cli.Parsed(&f.remote, "address", parseAddrPattern), "remote", "only those whose peer is `ADDR`, written likewise")
	flags.StringVar(&f.dev, "dev", "", "only those that leave by the network port `NAME`")
}

// apply removes from list what f does not select.
func (f *connFilter) apply(list []client.Connection) []client.Connection {
	return slices.DeleteFunc(list, func(c client.Connection) bool {
		selected := f.matches(c.UID, c.PID, c.Program) && (f.kind == "" || f.kind == c.Kind) &&
			f.local.matches(c.Local) && f.remote.matches(c.Remote) && (f.dev == "" || f.dev == c.Info.Path.Port)
		return !selected
	})
}

// An addrPattern selects TCP addresses. Each part that is zero selects all.
type addrPattern struct {
	subnet netip.Prefix
	zone   string
	port   uint16
}

func parseAddrPattern(s string) (p addrPattern, _ error) {
	if subnet, err := netip.ParsePrefix(input.Trim(s)); err == nil {
		return addrPattern{subnet: subnet}, nil
	}
	e, err := input.Any(s)
	ip, isIP := e.IP()
	if err != nil || !isIP && e.Host != "" {
		return p, fmt.Errorf("%q is none of an IP address, an address with a port, a port and a subnet, such as 192.0.2.2, 192.0.2.2:7174, :7174 and 192.0.2.0/24", s)
	}
	if p.port = e.Port; isIP && !ip.IsUnspecified() {
		p.subnet, p.zone = netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen()), ip.Zone()
	}
	return p, nil
}

func (p addrPattern) matches(a netip.AddrPort) bool {
	return (p.port == 0 || p.port == a.Port()) && (p.zone == "" || p.zone == a.Addr().Zone()) &&
		(!p.subnet.IsValid() || p.subnet.Contains(a.Addr().WithZone("")))
}
