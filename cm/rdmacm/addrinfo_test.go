package rdmacm_test

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

func TestGetAddrInfo(t *testing.T) {
	src := netip.MustParseAddrPort("192.0.2.1:9")
	for _, tt := range []struct {
		node, service string
		hints         rdmacm.Hints
		want          string
		err           error
	}{
		{"192.0.2.2", "7174", rdmacm.Hints{Src: src}, "192.0.2.2:7174", nil},
		{"fe80::1%eth0", "", rdmacm.Hints{NumericHost: true}, "[fe80::1%eth0]:0", nil},
		{"localhost", "http", rdmacm.Hints{Family: syscall.AF_INET}, "127.0.0.1:80", nil},
		{"", "1", rdmacm.Hints{}, "127.0.0.1:1 [::1]:1", nil},
		{"", "1", rdmacm.Hints{Passive: true}, "0.0.0.0:1 [::]:1", nil},
		{"", "1", rdmacm.Hints{Passive: true, Family: syscall.AF_INET6}, "[::]:1", nil},
		{"::1", "1", rdmacm.Hints{Family: syscall.AF_INET}, "", cmerr.NoHost},
		{"localhost", "1", rdmacm.Hints{NumericHost: true}, "", cmerr.NoHost},
		{"::1", "65536", rdmacm.Hints{}, "", cmerr.Invalid},
		{"::1", "no such service", rdmacm.Hints{}, "", cmerr.Invalid},
		{"::1", "1", rdmacm.Hints{Family: syscall.AF_UNIX}, "", cmerr.Invalid},
	} {
		list, err := rdmacm.GetAddrInfo(t.Context(), tt.node, tt.service, tt.hints)
		var got []string
		for _, res := range list {
			addr, other := res.Dst, res.Src
			if res.Passive {
				addr, other = other, addr
			}
			if res.Passive != tt.hints.Passive || other != tt.hints.Src {
				t.Errorf("%+v gave %+v", tt, res)
			}
			got = append(got, addr.String())
		}
		if strings.Join(got, " ") != tt.want || !errors.Is(err, tt.err) {
			t.Errorf("%+v gave %v and %v", tt, got, err)
		}
	}
}
