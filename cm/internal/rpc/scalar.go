package rpc

import (
	"encoding"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/routing"
)

// An Enum translates between a protobuf enum and the names that JSON output
// uses: CODE_NO_ROUTE is "no_route". The empty name is the unspecified value.
type Enum[E ~int32, S ~string] struct {
	names  map[E]S
	values map[S]E
}

// NewEnum returns the translation for a generated table of names.
func NewEnum[E ~int32, S ~string](prefix string, generated map[int32]string) Enum[E, S] {
	e := Enum[E, S]{names: map[E]S{}, values: map[S]E{}}
	for value, name := range generated {
		if value != 0 {
			s := S(strings.ToLower(strings.TrimPrefix(name, prefix)))
			e.names[E(value)], e.values[s] = s, E(value)
		}
	}
	return e
}

// Name returns a value's name, or "" for one that is not known.
func (e Enum[E, S]) Name(value E) S { return e.names[value] }

// Value returns the value of a name, or 0 for one that is not known.
func (e Enum[E, S]) Value(name S) E { return e.values[name] }

// Micros returns d in microseconds. It rounds away from zero, because zero
// means "the default" or "not taken".
func Micros(d time.Duration) int64 {
	us := d.Microseconds()
	switch rest := d % time.Microsecond; {
	case rest > 0:
		us++
	case rest < 0:
		us--
	}
	return us
}

// Duration is the inverse of [Micros]. It saturates.
func Duration(us int64) time.Duration {
	const limit = math.MaxInt64 / int64(time.Microsecond)
	return time.Duration(min(max(us, -limit), limit)) * time.Microsecond
}

func int32Of(n int) int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }

// text makes s fit a protobuf string, which must be UTF-8.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// Addr returns an IP address as text, or "" for the zero Addr.
func Addr(a netip.Addr) string {
	if !a.IsValid() {
		return ""
	}
	return escapeName(a.String())
}

// AddrPort returns a TCP address as text: ":port" without an IP address, and ""
// for the zero AddrPort.
func AddrPort(a netip.AddrPort) string {
	switch {
	case a.Addr().IsValid():
		return escapeName(a.String())
	case a.Port() != 0:
		return ":" + strconv.Itoa(int(a.Port()))
	}
	return ""
}

// A Decoder turns messages into plain values. It keeps the first fault that it
// meets, so that a caller checks once, with [Decoder.Err].
type Decoder struct{ err error }

// Err returns a cmerr.Invalid error that names the first bad field, or nil.
func (d *Decoder) Err() error { return d.err }

func (d *Decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err = cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, format, args...)
	}
}

// maxAddrLen is more than any address with a zone and a port needs.
const maxAddrLen = 64 + routing.MaxPortName

// Addr reads what [Addr] writes.
func (d *Decoder) Addr(field, s string) netip.Addr {
	if s == "" {
		return netip.Addr{}
	}
	a, err := netip.ParseAddr(UnescapeName(s))
	if err != nil || len(s) > maxAddrLen {
		d.fail("%s is %.80q, which is not an IP address%s", field, s, hostHint(s))
	}
	return a
}

// AddrPort reads what [AddrPort] writes.
func (d *Decoder) AddrPort(field, s string) netip.AddrPort {
	if s == "" {
		return netip.AddrPort{}
	}
	if s[0] == ':' {
		if port, err := strconv.ParseUint(s[1:], 10, 16); err == nil {
			return netip.AddrPortFrom(netip.Addr{}, uint16(port))
		}
	}
	a, err := netip.ParseAddrPort(UnescapeName(s))
	if err != nil || len(s) > maxAddrLen {
		d.fail("%s is %.80q, which is not an address such as 192.0.2.1:7174, [2001:db8::1]:7174 or :7174%s", field, s, addressHint(s))
	}
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

// Timeout reads a timeout in microseconds, in which 0 means the default.
func (d *Decoder) Timeout(us int64, otherwise time.Duration) time.Duration {
	if us < 0 {
		d.fail("a timeout of %d microseconds is negative", us)
	}
	if us <= 0 {
		return otherwise
	}
	return Duration(us)
}

func (d *Decoder) atMost(field string, n, limit uint32) uint32 {
	if n > limit {
		d.fail("%s is %d, and the most is %d", field, n, limit)
	}
	return n
}

func (d *Decoder) unmarshal(field, s string, into encoding.TextUnmarshaler) {
	if s != "" && into.UnmarshalText([]byte(s)) != nil {
		d.fail("%s is %.80q, which is malformed", field, s)
	}
}
