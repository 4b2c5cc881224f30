package stream

import (
	"bytes"
	"errors"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

var sampleHello = hello{credits: 16, table: transport.Remote{STag: 1, Length: 32}, buffer: transport.Remote{STag: 2, Offset: 64, Length: 100}}

func FuzzHello(f *testing.F) {
	f.Add(sampleHello.marshal())
	f.Add([]byte{version})
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := parseHello(b)
		if err != nil {
			if !errors.Is(err, cmerr.Protocol) {
				t.Errorf("got %v, want a protocol error", err)
			}
			return
		}
		if again := h.marshal(); !bytes.Equal(again[2:4], b[2:4]) || !bytes.Equal(again[8:], b[8:helloSize]) {
			t.Errorf("%x was read as %+v", b, h)
		}
	})
}

// FuzzMessages plays a peer's messages and table entries, mixed with Reads and Writes,
// to a stream. Each step is a byte that says what it is, and then its operand.
func FuzzMessages(f *testing.F) {
	step := func(what byte, m message) []byte { return order.AppendUint32([]byte{what}, uint32(m)) }
	f.Add(bytes.Join([][]byte{
		step(0, 2048), step(2, 2048), step(0, 100), step(3, 100),
		appendEntry([]byte{1}, sampleHello.buffer), step(0, kindCredits|17), step(3, 7), step(0, halfClose),
	}, nil))
	f.Fuzz(func(t *testing.T, script []byte) {
		c, _, err := newConn(&Config{ReadBuffer: minBuffer, WriteBuffer: minBuffer})
		if err != nil {
			t.Fatal(err)
		}
		c.in.start(&sampleHello)
		c.out.start(&sampleHello)
		for ; len(script) > messageSize && c.ended == nil; script = script[1+messageSize:] {
			switch what, m := script[0], message(order.Uint32(script[1:])); what % 4 {
			case 0:
				c.fail(c.handleMessage(m))
			case 1:
				entry := script[1:min(len(script), 1+entrySize)]
				_, _ = c.out.table.WriteAt(entry, int64(what/4%tableEntries)*entrySize)
				script = script[len(entry)-messageSize:]
			case 2:
				if c.in.unread > 0 {
					c.in.consume(min(len(c.in.next()), 1+m.value()))
				}
			case 3:
				if n := 1 + m.value(); c.out.hasRoom() {
					if place := c.out.claim(n); !usable(place) || place.Length > uint64(n) {
						t.Fatalf("%d bytes were to go to %+v", n, place)
					}
				}
			}
			c.grant()
			memory := c.in.held + len(c.in.spare)*c.in.size
			if c.in.unread > c.in.held || memory > minBuffer || c.out.buffers.Len() > tableEntries || c.out.granted-c.out.sent > sampleHello.credits {
				t.Fatalf("a bound is broken: %+v, %+v", c.in, c.out)
			}
		}
		if c.ended != nil && !errors.Is(c.ended, cmerr.Protocol) {
			t.Errorf("got %v, want a protocol error", c.ended)
		}
	})
}
