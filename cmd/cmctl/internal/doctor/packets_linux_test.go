package doctor

import (
	"encoding/hex"
	"testing"

	"golang.org/x/sys/unix"
)

// FuzzPackets feeds the parsers what any host on a link can send.
func FuzzPackets(f *testing.F) {
	for _, seed := range []string{
		"0001080006040002020000000002c0000202020000000001c0000201",                         // an ARP reply
		"4500002800004000400600" + "00c0000202c0000201" + "1c069c400000000000000000501400", // a reset, cut short
		"6000000000203aff" + "20010db8000000000000000000000002" + "20010db8000000000000000000000001" +
			"8800000060000000" + "20010db8000000000000000000000002" + "0201020000000002", // an advertisement
	} {
		b, err := hex.DecodeString(seed)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, ipv4 := range []bool{true, false} {
			if c := parseClaim(b, ipv4); !c.owner.IsZero() && len(c.owner.Bytes()) != 6 {
				t.Errorf("%v is no Ethernet address", c.owner)
			}
		}
		for _, etherType := range []uint16{unix.ETH_P_ARP, unix.ETH_P_IP, unix.ETH_P_IPV6} {
			if s, ok := parseSighting(b, etherType); ok && s.kind != arpRequest && (!s.from.IsValid() || !s.to.IsValid()) {
				t.Errorf("%+v lacks an address", s)
			}
		}
	})
}
