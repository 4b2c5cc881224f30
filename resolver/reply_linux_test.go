package resolver

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/routing"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(s)
	if err != nil {
		panic(err)
	}
	return b
}

// Replies to the first host of a pair, which put 192.0.2.3 and 2001:db8::3 at
// 02:00:00:00:00:66.
var (
	arpReply      = unhex("0001080006040002" + "020000000066c0000203" + "020000000001c0000201")
	advertisement = unhex("88000000" + "60000000" + "20010db8000000000000000000000003" + "0201020000000066")
)

// patched returns a copy of b with other bytes at an offset.
func patched(b []byte, offset int, with ...byte) []byte {
	b = slices.Clone(b)
	copy(b[offset:], with)
	return b
}

func badARP() [][]byte {
	return [][]byte{
		arpReply[:1], arpReply[:8], arpReply[:27],
		patched(arpReply, 1, 32),               // InfiniBand
		patched(arpReply, 2, 0x86, 0xdd),       // not IPv4
		patched(arpReply, 4, 0),                // no hardware address
		patched(arpReply, 4, 255),              // longer than the packet
		patched(arpReply, 5, 16),               // a wrong protocol address length
		patched(arpReply, 7, 9),                // not a reply
		patched(arpReply, 8, 0x01),             // a group address
		patched(arpReply, 8, 0, 0, 0, 0, 0, 0), // the zero address
	}
}

func badAdvertisements() [][]byte {
	return [][]byte{
		advertisement[:4], advertisement[:23], advertisement[:24], advertisement[:31],
		patched(advertisement, 0, 137),   // a redirect
		patched(advertisement, 1, 1),     // a code
		patched(advertisement, 4, 0x20),  // unsolicited
		patched(advertisement, 8, 0xff),  // a multicast target
		patched(advertisement, 24, 1),    // the source's address, not the target's
		patched(advertisement, 25, 0),    // an empty option
		patched(advertisement, 25, 9),    // an option longer than the packet
		patched(advertisement, 26, 0x33), // a group address
		slices.Concat(advertisement, make([]byte, 8)),
		slices.Concat(patched(advertisement, 25, 3), make([]byte, 16)), // an IPoIB address
	}
}

func ethernetFrame(etherType uint16, payload []byte) []byte {
	return slices.Concat(unhex("020000000001"+"020000000002"), binary.BigEndian.AppendUint16(nil, etherType), payload)
}

// icmpFrame wraps an ICMPv6 message from 2001:db8::3, with a good checksum.
func icmpFrame(message []byte, dst netip.Addr, hopLimit byte) []byte {
	addrs := slices.Concat(absent(peer6).AsSlice(), dst.AsSlice())
	sum := uint32(len(message)) + unix.IPPROTO_ICMPV6
	for word := range slices.Chunk(slices.Concat(addrs, message, make([]byte, len(message)%2)), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum>>16 + sum&0xffff
	sum = ^(sum>>16 + sum)
	header := []byte{0x60, 0, 0, 0, 0, byte(len(message)), unix.IPPROTO_ICMPV6, hopLimit}
	return ethernetFrame(unix.ETH_P_IPV6, slices.Concat(header, addrs, patched(message, 2, byte(sum>>8), byte(sum))))
}

func inject(t *testing.T, h *labtest.Host, port string, frames ...[]byte) {
	index := h.Link(port).Attrs().Index
	labtest.Check(t, h.Do(func() error {
		conn, err := packet.Listen(&net.Interface{Index: index}, packet.Raw, 0, nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		for _, frame := range frames {
			if _, err := conn.WriteTo(frame, &packet.Addr{HardwareAddr: frame[:6]}); err != nil {
				return fmt.Errorf("sending % x: %w", frame, err)
			}
		}
		return nil
	}))
}

// withoutSolicit is the real kernel, but for its asking the wire on request.
type withoutSolicit struct{ system }

func (withoutSolicit) Solicit(int, netip.Addr) error { return errors.ErrUnsupported }

// openOnlyProbing returns a resolver that cannot make the kernel ask too, as it would
// after answerWait. The kernel accepts replies that our probes do not.
func openOnlyProbing(t *testing.T, h *labtest.Host) *Resolver {
	h.Nft(`table inet t { chain c { type filter hook output priority 0; meta l4proto { tcp, udp } drop; }; }`)
	return openOn(t, h, Config{ProbeTimeout: labtest.Patience}, func() (system, *routing.Kernel, error) {
		s, kernel, err := openNative()
		return withoutSolicit{s}, kernel, err
	})
}

// Every bad frame comes before a good one with another address, which must win.
func TestBadRepliesChangeNothing(t *testing.T) {
	eachFamily(t, func(t *testing.T, family netip.Addr) {
		host, peer := pair(t)
		labtest.Veth(host, netlab.Port{Name: "eth1", MAC: "02:00:00:00:00:01"}, peer, netlab.Port{Name: "eth1"})
		batch(t, host, "link set eth0 promisc on", "link add stacked link eth0 address 02:00:00:00:00:09 up type macvlan")
		dst, self := absent(family), ip("2001:db8::1")
		r, capture := openOnlyProbing(t, host), host.Capture("eth0")

		var bad [][]byte
		var misplaced, good []byte
		if dst.Is4() {
			for _, b := range append(badARP(),
				patched(arpReply, 17, 4), // from a host that nobody asked for
				patched(arpReply, 23, 9), // to another hardware address
				patched(arpReply, 27, 9), // to another IP address
			) {
				bad = append(bad, ethernetFrame(unix.ETH_P_ARP, b))
			}
			misplaced, good = ethernetFrame(unix.ETH_P_ARP, arpReply), ethernetFrame(unix.ETH_P_ARP, patched(arpReply, 13, 0x22))
			bad = append(bad, slices.Concat(misplaced[:12], unhex("81000007"), misplaced[12:])) // on a VLAN
		} else {
			for _, b := range append(badAdvertisements(), patched(advertisement, 23, 4)) {
				bad = append(bad, icmpFrame(b, self, 255))
			}
			misplaced, good = icmpFrame(advertisement, self, 255), icmpFrame(patched(advertisement, 31, 0x22), self, 255)
			bad = append(bad, icmpFrame(advertisement, self, 254), icmpFrame(advertisement, ip("ff02::1"), 255), patched(misplaced, 56, 1, 1))
		}
		bad = append(bad, patched(misplaced, 5, 8), patched(misplaced, 5, 9)) // to another host, and to the macvlan

		result := resolveLater(t, r, dst)
		awaitRequest(t, capture, dst)
		inject(t, peer, "eth1", misplaced)
		inject(t, peer, "eth0", bad...)
		inject(t, peer, "eth0", good)
		if got := <-result; got.err != nil || got.path.HardwareAddr != movedMAC {
			t.Fatalf("got %s, %v", describe(got.path), got.err)
		}
		neighbors, err := r.Neighbors()
		labtest.Check(t, err)
		for _, n := range neighbors {
			if (n.Cached || n.Port == "eth0" && n.Addr == dst) && (n.Addr != dst || n.KernelAddr != movedMAC) {
				t.Errorf("the frames left %+v", n)
			}
		}
	})
}

func fuzzParser(f *testing.F, parse func([]byte) (reply, bool), good []byte, bad [][]byte) {
	if r, ok := parse(good); !ok || r.hardwareAddr != mac("02:00:00:00:00:66") {
		f.Errorf("the good reply gave %+v, %v", r, ok)
	}
	f.Add(good)
	for _, b := range bad {
		if r, ok := parse(b); ok {
			f.Errorf("% x gave %+v", b, r)
		}
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		r, ok := parse(b)
		if hw := r.hardwareAddr.Bytes(); ok && (len(hw) != 6 || hw[0]&1 != 0 || !bytes.Contains(b, hw) || !bytes.Contains(b, r.addr.AsSlice())) {
			t.Errorf("% x gave %+v", b, r)
		}
	})
}

func FuzzARPReply(f *testing.F) { fuzzParser(f, parseARPReply, arpReply, badARP()) }

func FuzzAdvertisement(f *testing.F) {
	fuzzParser(f, parseAdvertisement, advertisement, badAdvertisements())
}
