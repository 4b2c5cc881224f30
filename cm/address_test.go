package cm

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
)

func TestAddressesAsTyped(t *testing.T) {
	for typed, want := range map[string]string{
		"192.0.2.1:7174":           "192.0.2.1:7174",
		"192.0.2.1 : 7174\r\n":     "192.0.2.1:7174",
		"[192.0.2.1]:7174":         "192.0.2.1:7174",
		"[::ffff:192.0.2.1]:07174": "192.0.2.1:7174",
		"192.0.2.1:ssh":            "192.0.2.1:22",
		"[2001:DB8::1]:7174":       "[2001:db8::1]:7174",
		"[fe80::1%eth0]:7174":      "[fe80::1%eth0]:7174",
	} {
		if got, _, err := lookupRemote(t.Context(), typed, netip.Addr{}); err != nil || len(got) != 1 || got[0].String() != want {
			t.Errorf("%q: got %v, %v", typed, got, err)
		}
	}
	for typed, want := range map[string]string{
		" ":                   "it is empty",
		"7174":                "needs a colon",
		"node2":               "port is missing",
		"192.0.2.1:":          "port is missing",
		"[2001:db8::1]":       "port is missing",
		"2001:db8::1":         "needs brackets",
		"2001:db8::":          "needs brackets",
		"2001:db8::1:7174":    "needs brackets",
		"[2001:db8::1:7174":   "brackets do not match",
		"tcp://192.0.2.1:1":   "it is a URL",
		"192.0.2.1:65536":     "0 to 65535",
		"192.0.2.1:-1":        "0 to 65535",
		"192.0.2.1:0":         "port 0",
		":7174":               "names no host",
		"0.0.0.0:7174":        "wildcard",
		"192.0.2.300:7174":    "neither an IP address nor a host name",
		"192.0.2.1/24:7174":   "neither an IP address nor a host name",
		"[2001:db8:::1]:7174": "neither an IP address nor a host name",
		"a\x1b[2Jb":           `"a\x1b[2Jb"`,
	} {
		if _, _, err := lookupRemote(t.Context(), typed, netip.Addr{}); !errors.Is(err, cmerr.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", typed, err, want)
		}
	}
}

// A name with an empty label fails without a query.
func TestUnknownHost(t *testing.T) {
	if _, err := LookupHost(t.Context(), "no..such"); !errors.Is(err, cmerr.NoHost) || !strings.Contains(err.Error(), `"no..such"`) {
		t.Errorf("got %v", err)
	}
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"192.0.2.1:7174", "[fe80::1%eth0]:1", " :0", "::", "[", "write, READ", "none"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		_, _, splitErr := splitAddress(t.Context(), s)
		_, sourceErr := parseSource(s)
		for _, err := range []error{splitErr, sourceErr, new(Nop).UnmarshalText([]byte(s))} {
			if err != nil && (!errors.Is(err, cmerr.Invalid) || strings.ContainsAny(err.Error(), "\x1b\n")) {
				t.Errorf("%q: %q", s, err)
			}
		}
	})
}

func TestNopText(t *testing.T) {
	for want := NopWrite; want <= NopNone; want++ {
		text, _ := want.MarshalText()
		if got := Nop(0); got.UnmarshalText(text) != nil || got != want {
			t.Errorf("%d is written as %q and read as %d", want, text, got)
		}
	}
	for _, text := range []string{"", "write,", "none,send", "rdma"} {
		if err := new(Nop).UnmarshalText([]byte(text)); !errors.Is(err, cmerr.Invalid) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
