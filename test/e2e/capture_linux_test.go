package e2e

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/test/internal/packet"
)

// A flow is one direction of a captured connection. Places in it count from its
// first byte.
type flow struct {
	first uint32 // the sequence number of that byte
	scale uint8  // of the windows that its sender offers

	data   []byte
	ends   []int // where each segment ended, retransmissions included
	edge   int   // where the receiver's window ends
	atEdge int   // the segments that left no room in the window for another
}

// readFlows returns the two directions of the one connection in a capture, by
// sender. It fails on a frame that the wire could not have carried.
func readFlows(t *testing.T, frames []netlab.Frame, mtu int) map[netip.AddrPort]*flow {
	flows := make(map[netip.AddrPort]*flow)
	for _, frame := range frames {
		if size := len(frame.Data) - packet.EthernetHeader; size > mtu {
			t.Fatalf("the capture has a packet of %d bytes at MTU %d, so an offload is still on", size, mtu)
		}
		seg := packet.Parse(frame.Data)
		if seg.SYN {
			flows[seg.From] = &flow{first: seg.Seq + 1, scale: seg.Scale}
			continue
		}
		f, reverse := flows[seg.From], flows[seg.To]
		if f == nil || reverse == nil {
			continue
		}
		reverse.edge = max(reverse.edge, int(int32(seg.Ack-reverse.first))+int(seg.Window)<<f.scale)
		if len(seg.Payload) == 0 {
			continue
		}
		start := int(seg.Seq - f.first)
		end := start + len(seg.Payload)
		f.data = append(f.data, make([]byte, max(end-len(f.data), 0))...)
		copy(f.data[start:], seg.Payload)
		f.ends = append(f.ends, end)
		if f.edge-end < mtu {
			f.atEdge++
		}
	}
	return flows
}

// A trailer is where an FPDU's padding and CRC lie in its flow.
type trailer struct{ start, end int }

// trailers parses the flow by RFC 5044 (sections 4.1 and 7.1), with no code of
// warpcm's. The CRCs prove that it has kept in step, and that no byte is missing.
func (f *flow) trailers() ([]trailer, error) {
	const mpaHeader, lengthSize, crcSize = 20, 2, 4
	var all []trailer
	table := crc32.MakeTable(crc32.Castagnoli)
	for at := mpaHeader + int(binary.BigEndian.Uint16(f.data[mpaHeader-lengthSize:])); at < len(f.data); {
		rest := f.data[at:]
		if len(rest) < lengthSize {
			return nil, fmt.Errorf("the stream ends in the length of the FPDU at %d", at)
		}
		body := lengthSize + int(binary.BigEndian.Uint16(rest))
		padded := (body + 3) &^ 3
		if len(rest) < padded+crcSize || crc32.Checksum(rest[:padded], table) != binary.LittleEndian.Uint32(rest[padded:]) {
			return nil, fmt.Errorf("the FPDU at %d is cut short or has a bad CRC", at)
		}
		all = append(all, trailer{at + body, at + padded + crcSize})
		at += padded + crcSize
	}
	return all, nil
}

// cuts describes each segment that ends inside one of trailers.
func (f *flow) cuts(trailers []trailer) (cuts []string) {
	for n, end := range f.ends {
		i, _ := slices.BinarySearchFunc(trailers, end, func(t trailer, end int) int { return t.end - end })
		if t := trailers[i]; t.start < end && end < t.end {
			cuts = append(cuts, fmt.Sprintf("segment %d ends at %d, in the trailer of FPDU %d (%d to %d)", n, end, i, t.start, t.end))
		}
	}
	return cuts
}

func TestCutsAreThoseInsideATrailer(t *testing.T) {
	// An empty MPA frame, then an FPDU with 2 bytes of length, 3 of ULPDU, 3 of padding and the CRC.
	fpdu := []byte{0, 3, 'a', 'b', 'c', 0, 0, 0}
	data := slices.Concat(make([]byte, 20), binary.LittleEndian.AppendUint32(fpdu, crc32.Checksum(fpdu, crc32.MakeTable(crc32.Castagnoli))))
	for end := 1; end <= len(data); end++ {
		f := flow{data: data, ends: []int{end}}
		trailers, err := f.trailers()
		if err != nil {
			t.Fatal(err)
		}
		if got, want := len(f.cuts(trailers)) > 0, end > 25 && end < 32; got != want {
			t.Errorf("a segment that ends at %d: cut is %v, want %v", end, got, want)
		}
	}
}
