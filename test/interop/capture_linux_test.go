//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/warpcm/warpcm/internal/netlab"
)

// A segment is the part of a TCP packet that reassembly needs.
type segment struct {
	from, to netip.AddrPort
	seq      uint32
	syn      bool
	payload  []byte
}

// parseSegment returns the zero segment for a frame that is not TCP.
func parseSegment(frame []byte) segment {
	const ipv4, ipv6, tcp = 0x0800, 0x86dd, 6
	be, ip := binary.BigEndian, frame[14:]
	var from, to netip.Addr
	var b []byte
	switch etherType := be.Uint16(frame[12:]); {
	case etherType == ipv4 && ip[9] == tcp:
		from, to = netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:]))
		b = ip[ip[0]&0x0f*4 : be.Uint16(ip[2:])]
	case etherType == ipv6 && ip[6] == tcp:
		from, to = netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:]))
		b = ip[40:][:be.Uint16(ip[4:])]
	default:
		return segment{}
	}
	return segment{
		from: netip.AddrPortFrom(from, be.Uint16(b)), to: netip.AddrPortFrom(to, be.Uint16(b[2:])),
		seq: be.Uint32(b[4:]), syn: b[13]&0x02 != 0, payload: b[b[12]>>4*4:],
	}
}

// A stream reassembles one direction of a connection.
type stream struct {
	seq    uint32    // of the next byte
	ahead  []segment // not yet reached
	data   []byte    // in order, and not yet a whole message
	opened bool      // the MPA frame has passed
}

// add takes a segment, and returns the messages that it completes.
func (s *stream) add(seg segment) (messages [][]byte) {
	if seg.syn {
		s.seq = seg.seq + 1
		return nil
	}
	s.ahead = append(s.ahead, seg)
	for i := 0; i < len(s.ahead); i++ {
		if seen := int(int32(s.seq - s.ahead[i].seq)); seen >= 0 {
			fresh := s.ahead[i].payload[min(seen, len(s.ahead[i].payload)):]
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

// transcribe returns the connection made to a listener, without its nudges,
// and the number of those.
func transcribe(frames []netlab.Frame, listener netip.AddrPort) (tr transcript, nudges int) {
	streams := map[bool]*stream{true: {}, false: {}}
	for _, f := range frames {
		seg := parseSegment(f.Data)
		if seg.from != listener && seg.to != listener {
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
