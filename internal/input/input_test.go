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
		"1GB": "1073741824", "1.5G": "1610612736", "512 MiB": "536870912", "512\u00a0Mi": "536870912", `"2g"`: "2147483648",
		"1T": "1099511627776", "+4k": "4096", ".5k": "512", "010": "10", "64 bytes": "64", "2 Megabytes": "2097152",
		"65,536": "65536", "1_048_576": "1048576", "1 024 k": "1048576", "1.1G": "1181116006", "4k\r": "4096",
		"9223372036854775807": "9223372036854775807", "9223372036854775808": "!largest", "8388608T": "!largest",
		"1,5G": "!write 1.5G or 15G", "1,500 M": "!write 1.500M or 1500M", "1.1k": "!whole number", "1048576.5": "!whole number",
		"1Gbit": "!unknown unit", "1G512M": "!a size is a number", "1 2": "!a size is a number", "50%": "!a size is a number",
		"4kk": "!unknown unit", "inf": "!a size is a number", "４k": "!a size is a number",
	})
}

func TestDuration(t *testing.T) {
	check(t, Duration, "%v", map[string]string{
		"5": "5s", "0": "0s", " 0.5 ": "500ms", "10 MS": "10ms", "1m30s": "1m30s", "1m 30s": "1m30s", "2 min": "2m0s", "+3": "3s",
		"1 second": "1s", "10secs": "10s", "1.5 Hours": "1h30m0s", "2hrs": "2h0m0s", "1d": "24h0m0s", "250 µs": "250µs", "'5s'": "5s",
		"1 000 ms": "1s", "010": "10s", "5 msec": "5ms",
		"": "!a number is missing", "soon": "!a number is missing", "-1": "!negative", "-1s": "!negative", "1,5s": "!write 1.5s or 15s",
		"1m30": "!needs its unit", "1 5s": "!needs its unit", "1:30": "!needs its unit", "5 mo": "!unknown unit", "5mss": "!unknown unit",
		"9999999999": "!longest", "106751d 106751d": "!longest",
	})
}

func TestNumber(t *testing.T) {
	check(t, func(s string) (int, error) { return Number(s, 1, 100000) }, "%d", map[string]string{
		"12": "12", " +12\n": "12", "012": "12", "0x10": "16", "65,536": "65536", "10_000": "10000", "10 000": "10000", "100000": "100000",
		"0": "!from 1 to 100000", "100001": "!from 1 to", "-1": "!whole number", "": "!whole number", "1,5": "!whole number",
		"1.000": "!whole number", "1 2": "!whole number", "10k": "!1000 or 1024; give a whole number from 1 to 100000, such as 10000",
		"18446744073709551617": "!whole number",
	})
}

func TestWords(t *testing.T) {
	check(t, Bool, "%t", map[string]string{
		"yes": "true", "ON": "true", "  True\r\n": "true", "1": "true", "T": "true", `"y"`: "true", "enabled": "true",
		"No": "false", "off": "false", "FALSE": "false", "0": "false", "f": "false", "": "!true or false", "2": "!true or false",
	})
	check(t, Level, "%s", map[string]string{
		"DEBUG": "debug", "  Info  ": "info", "WARNING": "warn", "warn": "warn", "err": "error",
		"debgu": "!did you mean debug?", "3": "!one of debug, info, warn, error",
	})
	check(t, func(s string) (string, error) { return Choice(s, "hosted", "handed_off") }, "%s", map[string]string{
		"HOSTED": "hosted", "handed-off": "handed_off", "Handed Off": "handed_off", "handed": "!did you mean handed_off?",
	})
}

func TestPorts(t *testing.T) {
	check(t, Port, "%d", map[string]string{
		"7174": "7174", "  0080  ": "80", "0": "0", "http": "80", "SSH": "22",
		"": "!missing", "65536": "!0 to 65535", "-1": "!0 to 65535", "no-such-service": "!nor a service", "+": "!0 to 65535",
	})
	check(t, func(s string) (string, error) {
		low, high, err := PortRange(s)
		return fmt.Sprint(low, high), err
	}, "%s", map[string]string{
		"7": "7 7", "1-9": "1 9", "  1 - 9  ": "1 9", "1:9": "1 9", "1..9": "1 9", "1–9": "1 9", "1\t9": "1 9",
		"9-1": "!lower first", "0-9": "!from 1", "1-65536": "!to 65535", "1,9": "!such as", "1-": "!such as", "": "!such as",
	})
}

func TestSocket(t *testing.T) {
	t.Setenv("HOME", "/home/a")
	t.Setenv("USERPROFILE", "/home/a")
	check(t, Socket, "%s", map[string]string{
		"/run/a.sock": "/run/a.sock", "unix:///run/a.sock": "/run/a.sock", "unix:/run/a.sock": "/run/a.sock", "UNIX:a.sock": "a.sock",
		"  '/run/a b.sock'\r\n": "/run/a b.sock", "~/a.sock": "/home/a/a.sock", "a:1": "a:1", "./x://y": "./x://y", "unix://./a": "./a",
		"unix://run/a.sock": "!write unix:///run/a.sock or ./run/a.sock", "tcp://h:1": "!only on a Unix socket", "unix://": "!empty",
		"@a": "!abstract", "unix-abstract:a": "!abstract", "/run/": "!directory", strings.Repeat("x", 108): "!108 bytes",
	})
}

func TestMetrics(t *testing.T) {
	check(t, Metrics, "%s", map[string]string{
		"9175": "127.0.0.1:9175", "0": "127.0.0.1:0", ":9175": ":9175", "*:9175": ":9175", "[::1]:9175": "[::1]:9175", "localhost:http": "localhost:80",
		"127.0.0.1:": "127.0.0.1:0", "http://localhost:9175/metrics": "localhost:9175", "": "", "OFF": "", "none": "",
		"yes": "!such as 9174", "1": "!such as 9174", "localhost": "!localhost:9174", "192.0.2.1,9175": "!192.0.2.1:9175",
		"https://h:1": "!is a URL", "http://h:1/stats": "!is a URL", "70000": "!0 to 65535",
	})
}

func TestTheExampleIsWhatWasMeant(t *testing.T) {
	for typed, want := range map[string]string{
		"192.0.2.2,7200": "192.0.2.2:7200", "192.0.2.2, 7200": "192.0.2.2:7200", "192.0.2.2;7200": "192.0.2.2:7200",
		"192.0.2.2.7200": "192.0.2.2:7200", "192.0.2.2 7200": "192.0.2.2:7200", "192.0.2.2/7200": "192.0.2.2:7200",
		"192.0.2.2/24": "192.0.2.2:7174", "192.0.2.2/24:7200": "192.0.2.2:7200", "node2#7200": "node2:7200", "node2::7200": "node2:7200",
		"node2：7200": "node2:7200", "node2:7200.": "node2:7200", "root@node2:7200": "node2:7200", "tcp://node2:7200/": "node2:7200",
		"node2:": "node2:7174", "node2:70000": "node2:7174", "*:7200": "192.0.2.1:7200", "/run/a.sock": "192.0.2.1:7174",
		"2001:db8::2,7200": "[2001:db8::2]:7200", "2001:db8::2.7200": "[2001:db8::2]:7200", "[::1]7200": "[::1]:7200",
		"fe80::2%eth0,7200": "[fe80::2%eth0]:7200", "fe80::2%eth0.100": "[fe80::2%eth0.100]:7174", "2001:db8::2/64": "[2001:db8::2]:7174",
	} {
		if _, err := Remote(typed); err == nil || !strings.HasSuffix(err.Error(), "; write it as in "+want) {
			t.Errorf("%q: got %v; want the example %s", typed, err, want)
		}
	}
}

func TestAmbiguity(t *testing.T) {
	for s, want := range map[string]bool{
		"2001:db8::2:7174": true, "::1:80": true, "[2001:db8::2:7174]": false, "2001:db8::7174": false, "2001:db8::2:1": false,
		"2001:db8::2:beef": false, "2001:db8:0:0:0:0:2:7174": false, "192.0.2.2:7174": false,
	} {
		if got := Ambiguity(s); (got != "") != want {
			t.Errorf("%s: got %q", s, got)
		}
	}
}

func TestSimilar(t *testing.T) {
	names := []string{"no-crc", "private-data", "private-data-hex", "json", "ird", "ord", "max-hosted-memory"}
	for word, want := range map[string]string{
		"nocrc": "no-crc", "crc": "no-crc", "private_data": "private-data", "PrivateData": "private-data", "jsno": "json",
		"private": "private-data private-data-hex", "xrd": "ird ord", "hosted-memory": "max-hosted-memory", "x": "", "verbose": "", "": "",
	} {
		if got := strings.Join(Similar(word, names), " "); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}

func TestHex(t *testing.T) {
	check(t, Hex, "%x", map[string]string{
		"deadbeef": "deadbeef", "0xDEADbeef": "deadbeef", "0XAB": "ab", " de ad\tbe ef\n": "deadbeef",
		"de:ad": "dead", "0xde, 0xad": "dead", "": "", "0x": "", "DE-AD": "dead", `\xde\xad`: "dead", "-12": "!no sign",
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
		"node2:http":          "node2:80",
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
		"tcp://node2:80":      "!is a URL",
		"a\x1b[2J:80":         "!unprintable",
	})
}

func TestLocal(t *testing.T) {
	check(t, Local, "%s", map[string]string{
		":0": ":0", ":::7174": "[::]:7174", "7174": ":7174", "[::]:1": "[::]:1", "localhost:0": "localhost:0", "192.0.2.1": "!has no port",
		"*:7200": ":7200", "[*]:http": ":80", "http": "!write :80 for the service", "*": "!write it as in :7174",
		"224.0.0.1:1": "!multicast", "[fe80::1]:1": "![fe80::1%eth0]:1", "169.254.0.1:1": "169.254.0.1:1",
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
		if d, err := Duration(s); err == nil {
			if again, err := Duration(d.String()); err != nil || again != d {
				t.Errorf("Duration(%q) = %v, then %v, %v", s, d, again, err)
			}
		}
		example := form{true, true, examplePort}.example(Trim(s))
		if _, err := Remote(example.String()); err != nil {
			t.Errorf("the example for %q is wrong: %v", s, err)
		}
		if e, err := Local(s); err == nil {
			if again, err := Local(e.String()); err != nil || again != e {
				t.Errorf("Local(%q) = %v, then %v, %v", s, e, again, err)
			}
		}
	})
}
