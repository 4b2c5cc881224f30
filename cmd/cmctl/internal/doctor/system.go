package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/warpcm/warpcm/routing"
)

// This file declares the evidence that only Linux gives. Elsewhere there is none.

// smallPing is the size of a ping that any path carries.
const smallPing = 80

// A pinger sends ICMP echo requests that may not be fragmented.
type pinger interface {
	// ping sends two IP packets of the given sizes, and reports which were
	// answered. It waits for the second only, and not for long.
	ping(ctx context.Context, first, second int) (answered [2]bool)
	close()
}

// A survey is what a link said when it was asked who has two addresses.
type survey struct {
	owners []routing.HardwareAddr // of the next hop's address, in the order of their answers
	rivals []routing.HardwareAddr // of this host's own
}

// errNeverLeft is the failure of a survey whose every request this host dropped.
var errNeverLeft = errors.New("no request left the port")

// A sighting is a packet that opens or refuses a TCP connection, or an ARP
// request, as it crossed a port.
type sighting struct {
	portIndex int
	outgoing  bool
	kind      packetKind
	from, to  netip.AddrPort // an ARP request has no ports
}

type packetKind int

const (
	syn    packetKind = iota
	answer            // a SYN-ACK or a reset
	arpRequest
)

// A counter is one of the kernel's counts of packets, which are for the whole host.
type counter int

const (
	received           counter = iota // by IP
	multicast                         // of those, multicasts and broadcasts
	handled                           // of those, the ones that were delivered, forwarded or found faulty
	looped                            // by the loopback port
	offered                           // to the firewall, on their way out
	transmitted                       // past it; counted since Linux 6.3
	reversePathDrops                  // by rp_filter
	martians                          // IPv4 and ARP packets with a source that fails that check or others, in all namespaces
	retransmitsRefused                // retransmissions that never left
	solicitationsSent                 // by NDP, past the firewall
	counterCount
)

type counters [counterCount]int64

var counterNames = map[string][]counter{
	"IpInReceives": {received}, "Ip6InReceives": {received},
	"IpExtInMcastPkts": {multicast}, "IpExtInBcastPkts": {multicast}, "Ip6InMcastPkts": {multicast},
	"IpInDelivers": {handled}, "IpInHdrErrors": {handled}, "IpInAddrErrors": {handled}, "IpInUnknownProtos": {handled}, "IpExtInNoRoutes": {handled},
	"Ip6InDelivers": {handled}, "Ip6InHdrErrors": {handled}, "Ip6InAddrErrors": {handled}, "Ip6InUnknownProtos": {handled}, "Ip6InNoRoutes": {handled},
	"IpForwDatagrams": {handled, offered}, "Ip6OutForwDatagrams": {handled, offered},
	"IpOutRequests": {offered}, "Ip6OutRequests": {offered},
	"IpOutTransmits": {transmitted}, "Ip6OutTransmits": {transmitted},
	"TcpExtIPReversePathFilter": {reversePathDrops},
	"TcpExtTCPRetransFail":      {retransmitsRefused},
	"Icmp6OutNeighborSolicits":  {solicitationsSent},
}

// readCounters returns the counters. Those that cannot be read are zero.
func readCounters() (c counters) {
	add := func(name, value string) {
		n, _ := strconv.ParseInt(value, 10, 64)
		for _, i := range counterNames[name] {
			c[i] += n
		}
	}
	for _, file := range []string{"snmp", "netstat"} { // a line of names, and then one of values
		lines := procLines("net/" + file)
		for i := 0; i+1 < len(lines); i += 2 {
			for j := 1; j < min(len(lines[i]), len(lines[i+1])); j++ {
				add(strings.TrimSuffix(lines[i][0], ":")+lines[i][j], lines[i+1][j])
			}
		}
	}
	for _, line := range procLines("net/snmp6") {
		if len(line) == 2 {
			add(line[0], line[1])
		}
	}
	table := procLines("net/stat/rt_cache") // a line of names, and one of values for each processor
	for row := 1; row < len(table); row++ {
		if i := slices.Index(table[0], "in_martian_src"); i >= 0 && i < len(table[row]) {
			n, _ := strconv.ParseInt(table[row][i], 16, 64)
			c[martians] += n
		}
	}
	c[looped] = framesReceived()["lo"]
	return c
}

// framesReceived returns how many frames each port has received.
func framesReceived() map[string]int64 {
	frames := map[string]int64{}
	for _, line := range procLines("net/dev") {
		if len(line) > 2 {
			frames[strings.TrimSuffix(line[0], ":")], _ = strconv.ParseInt(line[2], 10, 64)
		}
	}
	return frames
}

// since returns how much each counter has grown.
func (c counters) since(before counters) counters {
	for i := range c {
		c[i] -= before[i]
	}
	return c
}

// procLines returns the words of each line of a file in /proc, or none.
func procLines(name string) (lines [][]string) {
	text, _ := os.ReadFile("/proc/" + name)
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.Fields(line))
	}
	return lines
}

// sysctl returns the words of a setting under net/, or none.
func sysctl(format string, args ...any) []string {
	text, _ := os.ReadFile("/proc/sys/net/" + fmt.Sprintf(format, args...))
	return strings.Fields(string(text))
}
