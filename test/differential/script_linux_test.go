package differential

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// script returns the bash commands that build the network, as [build] does.
func (n *network) script() string {
	var lines []string
	ip := func(h *host, flags string, commands ...string) {
		for _, command := range commands {
			words := strings.Fields(command)
			for i, word := range words {
				words[i] = quote(word)
			}
			add(&lines, "ip -n %s %s%s", h.name, flags, strings.Join(words, " "))
		}
	}
	a, b := n.hosts[0], n.hosts[1]
	for _, h := range n.hosts {
		add(&lines, "ip netns add %s", h.name)
		add(&lines, "ip netns exec %s sysctl -q net.ipv6.conf.{all,default}.accept_dad=0", h.name)
	}
	for cable := range cables {
		ip(a, "", fmt.Sprintf("link add name %s index %d address %s type veth peer name %s index %[2]d address %[5]s netns %s",
			a.links[cable], linkIndex(cable), a.mac(cable), b.links[cable], b.mac(cable), b.name))
	}
	for _, h := range n.hosts {
		for _, link := range append(h.links[:], "lo") {
			ip(h, "", "link set dev "+link+" up")
		}
	}
	for _, h := range n.hosts {
		ip(h, "", h.setup...)
	}
	add(&lines, "sleep 2")
	for _, h := range n.hosts {
		ip(h, n.familyFlag()+" ", h.routes...)
		for _, table := range h.nft {
			add(&lines, "ip netns exec %s nft %s", h.name, quote(table))
		}
		for _, s := range slices.Concat(everywhere, h.sysctls) {
			add(&lines, "ip netns exec %s sysctl -qe %s", h.name, quote("net/"+s.path+"="+s.value))
		}
		for _, cable := range h.stale {
			ip(h, "", fmt.Sprintf("neighbour add %v lladdr %s dev %s nud stale", n.onCable(h.peer, cable), h.peer.mac(cable), h.links[cable]))
		}
		add(&lines, "# Programs in %s have these capabilities: %s", h.name, h.caps)
	}
	return strings.Join(lines, "\n")
}

var (
	plainWord = regexp.MustCompile(`^[\w./:,=@%-]+$`)
	plainText = regexp.MustCompile(`^[ -&(-~]*$`) // printable, without a single quote
)

func quote(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case plainText.MatchString(word):
		return "'" + word + "'"
	}
	return "$'" + strings.Trim(strconv.Quote(word), `"`) + "'"
}

// String gives the flow's options in the form of cmctl's flags.
func (f flow) String() string {
	s := fmt.Sprintf("%s in %c to %s", f.API, 'a'+f.Dialer, quote(f.To.String()))
	for _, option := range [][2]string{{"from", f.localAddr()}, {"dev", f.Device}, {"mark", fmt.Sprint(f.Mark)}, {"tos", fmt.Sprint(f.TOS)}} {
		if option[1] != "" && option[1] != "0" {
			s += fmt.Sprintf(" --%s=%s", option[0], quote(option[1]))
		}
	}
	return s
}
