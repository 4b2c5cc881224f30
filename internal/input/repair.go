package input

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
)

// examplePort stands in messages for the port that the user left out.
const examplePort = 7174

var (
	// decoration matches an address among the parts of a URL, a prefix length and punctuation.
	decoration = regexp.MustCompile(`^(?:\w+://)?(?:\w+@)?(.*?)(?:/\d{1,2}|/1[0-2]\d)?(:\w+)?(?:/\D.*)?[/.,;:]*$`)
	// otherSeparator matches a host and a port with anything but one colon between them.
	otherSeparator = regexp.MustCompile(`^(.+?)(?:[\s,;.#/=|：\]]+|::)(\d+)$`)
)

// example returns an address of the form f, which is the one that s was meant to
// be if that can be told.
func (f form) example(s string) Endpoint {
	var guesses []string
	if match := decoration.FindStringSubmatch(s); match != nil {
		s = match[1] + match[2]
	}
	if match := otherSeparator.FindStringSubmatch(s); match != nil {
		if _, err := netip.ParseAddr(s); err != nil || strings.Contains(s, ",") { // a zone may have a dot, as in eth0.100
			guesses = append(guesses, net.JoinHostPort(strings.Trim(match[1], "[]"), match[2]))
		}
	}
	guesses = append(guesses, s)
	if i := strings.LastIndexByte(s, ':'); i > 0 {
		guesses = append(guesses, s[:i]) // the port is what is wrong
	}
	e := Endpoint{Host: "192.0.2.1"}
	for _, guess := range guesses {
		if parsed, err := parse(guess); err == nil {
			if e = parsed; e.Host == "" && f.needsHost {
				e.Host = "192.0.2.1"
			}
			break
		}
	}
	if f.needsPort && e.Port == 0 {
		e.Port, e.HasPort = f.examplePort, true
	}
	return e
}

// explain adds a right example to the cause.
func (f form) explain(s string, cause error) error {
	e := f.example(s)
	if !e.HasPort {
		return fmt.Errorf("%w; write it as in %s", cause, e.Host)
	}
	return fmt.Errorf("%w; write it as in %s", cause, e)
}

// Ambiguity returns a hint about brackets if s is an IPv6 address whose last
// group may have been meant as a port, and otherwise "".
func Ambiguity(s string) string {
	s = Trim(s)
	i := strings.LastIndexByte(s, ':')
	if _, err := netip.ParseAddr(s); err != nil || i < 0 {
		return ""
	}
	host, port := s[:i], s[i+1:]
	if _, err := netip.ParseAddr(host); err != nil || !isNumber(port) || len(port) < 2 || port[0] == '0' {
		return ""
	}
	return fmt.Sprintf("%s reads as an IPv6 address with no port; if %s is the port, write [%s]:%[2]s", s, port, host)
}
