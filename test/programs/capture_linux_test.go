//go:build programs

package programs

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/packet"
)

// carriedByMPA shows that middleware has used our connections, and not shared memory
// or plain TCP. The captured streams that begin with MPA's handshake must have at
// least the given number of bytes, and all others together under a tenth of that.
func carriedByMPA(t *testing.T, capture *labtest.Capture, least int) {
	t.Helper()
	type stream struct {
		first uint32 // the sequence number of its first byte
		size  int
		isMPA bool
	}
	var all []*stream
	open := map[[2]netip.AddrPort]*stream{}
	for _, frame := range capture.Frames() {
		seg := packet.Parse(frame.Data)
		ends := [2]netip.AddrPort{seg.From, seg.To}
		if s := open[ends]; seg.SYN {
			open[ends] = &stream{first: seg.Seq + 1}
			all = append(all, open[ends])
		} else if s != nil && len(seg.Payload) > 0 {
			s.size = max(s.size, int(seg.Seq-s.first)+len(seg.Payload))
			s.isMPA = s.isMPA || seg.Seq == s.first && bytes.HasPrefix(seg.Payload, []byte("MPA ID Re"))
		}
	}
	sizes := map[bool]int{}
	for _, s := range all {
		sizes[s.isMPA] += s.size
	}
	t.Logf("MPA carried %d bytes, and plain TCP %d", sizes[true], sizes[false])
	if sizes[true] < least || sizes[false] >= least/10 {
		t.Errorf("want at least %d bytes by MPA, and under a tenth of that by plain TCP", least)
	}
}
