//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/test/internal/packet"
)

// last reports whether an FPDU ends its message.
func (m message) last() bool { return m.data[2]&0x40 != 0 }

func (m message) payloadSize() int {
	end := 2 + int(binary.BigEndian.Uint16(m.data))
	if tagged := m.data[2]&0x80 != 0; tagged {
		return end - taggedPayload
	}
	return end - untaggedPayload
}

// A stream reassembles one direction of a connection.
type stream struct {
	seq    uint32           // of the next byte
	ahead  []packet.Segment // not yet reached
	data   []byte           // in order, and not yet a whole message
	opened bool             // the MPA frame has passed
}

// add takes a segment, and returns the messages that it completes.
func (s *stream) add(seg packet.Segment) (messages [][]byte) {
	if seg.SYN {
		s.seq = seg.Seq + 1
		return nil
	}
	s.ahead = append(s.ahead, seg)
	for i := 0; i < len(s.ahead); i++ {
		if seen := int(int32(s.seq - s.ahead[i].Seq)); seen >= 0 {
			fresh := s.ahead[i].Payload[min(seen, len(s.ahead[i].Payload)):]
			s.data, s.seq = append(s.data, fresh...), s.seq+uint32(len(fresh))
			s.ahead, i = append(s.ahead[:i], s.ahead[i+1:]...), -1
		}
	}
	for {
		data, err := readMessage(bytes.NewReader(s.data), !s.opened)
		if err != nil {
			return messages
		}
		messages, s.data, s.opened = append(messages, data), s.data[len(data):], true
	}
}

// transcribe returns the one connection that has an end at addr, without its
// nudges, and the number of those.
func transcribe(frames []netlab.Frame, addr netip.AddrPort) (tr transcript, nudges int) {
	streams := map[bool]*stream{true: {}, false: {}}
	for _, f := range frames {
		seg := packet.Parse(f.Data)
		if seg.From != addr && seg.To != addr {
			continue
		}
		for _, data := range streams[f.Outgoing].add(seg) {
			if m := (message{!f.Outgoing, data}); tr.isNudge(m) {
				nudges++
			} else {
				tr = append(tr, m)
			}
		}
	}
	return tr, nudges
}
