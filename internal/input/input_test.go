package input

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// check compares results with a table whose values are either the result as
// printed or, after "!", a part of the error.
func check[T any](t *testing.T, read func(string) (T, error), format string, cases map[string]string) {
	t.Helper()
	for in, want := range cases {
		got, err := read(in)
		if cause, fails := strings.CutPrefix(want, "!"); fails {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got %v, %v; want an error with %q", in, got, err, cause)
			}
		} else if err != nil || fmt.Sprintf(format, got) != want {
			t.Errorf("%q: got %v, %v; want %s", in, got, err, want)
		}
	}
}

func TestSize(t *testing.T) {
	check(t, Size, "%d", map[string]string{
		"4096": "4096", "4k": "4096", "4K": "4096", "4KiB": "4096", "4kb": "4096", "  4 KiB  ": "4096",
		"1M": "1048576", "1m": "1048576", "1.5k": "1536", "64B": "64", "0": "0", "0X1F": "31", "1G": "1073741824",
		"": "!a size is a number", "k": "!a size is a number", "1.2.3": "!a size is a number",
		"-1": "!negative", "4q": `!unknown unit "q"`, "1e3": "!unknown unit", "2G": "2147483648", "1.5": "!whole number",
		"99999999999999999999999": "!largest", "0xg": "!hexadecimal",
	})
}

func TestHex(t *testing.T) {
	check(t, Hex, "%x", map[string]string{
		"deadbeef": "deadbeef", "0xDEADbeef": "deadbeef", "0XAB": "ab", " de ad\tbe ef\n": "deadbeef",
		"de:ad": "dead", "0xde, 0xad": "dead", "": "", "0x": "",
		"abc": "!odd number", "a b": "!odd number", "zz": "!'z' is not a hex digit", "é1": "!'é' is not",
	})
}

func TestRemote(t *testing.T) {
	check(t, Remote, "%s", map[string]string{
		"192.0.2.1:7174":      "192.0.2.1:7174",
		" 192.0.2.1 : 7174\n": "192.0.2.1:7174",
		"[192.0.2.1]:7174":    "192.0.2.1:7174",
		"node2:80":            "node2:80",
		"[2001:DB8::1]:80":    "[2001:DB8::1]:80",
		"[ ::1 ] :80":         "[::1]:80",
		"[fe80::1%eth0]:80":   "[fe80::1%eth0]:80",
		"fe80::1%eth0:80":     "[fe80::1%eth0]:80",
		"::1:47174":           "[::1]:47174",
		"2001:db8::1:7174":    "!write [2001:db8::1]:7174",
		"2001:db8::1":         "!has no port; write it as in [2001:db8::1]:7174",
		"[::1]":               "!has no port",
		"node2":               "!has no port; write it as in node2:7174",
		"node2:":              "!the port is missing",
		"node2:http":          "!not a number from 0 to 65535",
		"node2:65536":         "!not a number from 0 to 65535",
		"node2:0":             "!port 0 is for listeners",
		":7174":               "!has no host",
		"7174":                "!has no host",
		" ":                   "!empty",
		"[::1:80":             "!no closing bracket",
		"::1]:80":             "!stray bracket",
		"[::1]80":             "!needs a colon",
		"192.0.2.300:80":      "!not a valid IP address: IPv4 field has value >255",
		"192.0.2:80":          "!not a valid IP address",
		"2001::db8::1":        "!not a valid IP address",
		"192.0.2.1 7174":      "!has a space",
		"192.0.2.1/24":        "!is a prefix",
		"tcp://node2:80":      `!leave out "tcp://"`,
		"a\x1b[2J:80":         "!unprintable",
	})
}

func TestLocal(t *testing.T) {
	check(t, Local, "%s", map[string]string{
		":0": ":0", ":::7174": "[::]:7174", "7174": ":7174", "[::]:1": "[::]:1", "localhost:0": "localhost:0", "192.0.2.1": "!has no port",
	})
}

func TestIP(t *testing.T) {
	check(t, IP, "%s", map[string]string{
		"192.0.2.1": "192.0.2.1:0", "192.0.2.1:9": "192.0.2.1:9", "[::1]": "[::1]:0", "::1": "[::1]:0",
		"fe80::1%eth0": "[fe80::1%eth0]:0", "eth0": "!not an IP address",
	})
}

// FuzzInput checks that whatever is accepted reads the same once printed.
func FuzzInput(f *testing.F) {
	for _, s := range []string{"4KiB", "0xdead", "[fe80::1%eth0]:7174", "::1:7174", "node2 : 1", "1.5M"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if n, err := Size(s); err == nil {
			if again, err := Size(strconv.FormatInt(n, 10)); err != nil || again != n {
				t.Errorf("Size(%q) = %d, then %d, %v", s, n, again, err)
			}
		}
		if b, err := Hex(s); err == nil {
			if again, err := Hex(hex.EncodeToString(b)); err != nil || !bytes.Equal(again, b) {
				t.Errorf("Hex(%q) = %x, then %x, %v", s, b, again, err)
			}
		}
		if e, err := Local(s); err == nil {
			if again, err := Local(e.String()); err != nil || again != e {
				t.Errorf("Local(%q) = %v, then %v, %v", s, e, again, err)
			}
		}
	})
}
