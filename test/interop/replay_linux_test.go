package interop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// TestReplay says what Linux said in a recorded exchange, and requires warpcm
// to answer with the bytes that Linux then accepted.
func TestReplay(t *testing.T) {
	for i, r := range rows {
		t.Run(r.variant+"/"+r.name, func(t *testing.T) {
			s := side{host: labtest.Self(t), addr: netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(7000+i))}
			recorded := loadTranscript(t, r.file())
			done := make(chan struct{})
			play := func(connect func() (*net.TCPConn, error)) {
				t.Cleanup(func() { <-done })
				go func() {
					defer close(done)
					conn, err := connect()
					if err == nil {
						defer conn.Close()
						err = replay(conn, recorded)
					}
					if err != nil {
						t.Error(err)
					}
				}()
			}
			if r.active {
				l := s.host.Listen(s.addr.String())
				labtest.Check(t, l.SetDeadline(time.Now().Add(2*labtest.Patience)))
				labtest.Build(t, "cmd/cmctl")
				play(l.AcceptTCP)
			}
			r.ours(t, s, func() {
				play(func() (*net.TCPConn, error) { return net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(s.addr)) })
			})
		})
	}
}

func replay(conn *net.TCPConn, recorded transcript) error {
	if err := conn.SetDeadline(time.Now().Add(labtest.Patience)); err != nil {
		return err
	}
	// next returns what warpcm sends after the first n messages.
	next := func(n int) ([]byte, error) {
		for {
			data, err := readMessage(conn, n < 2)
			if err != nil || !recorded[:n].isNudge(message{data: data}) {
				return data, err
			}
		}
	}
	tags := make(stags)
	for n, m := range recorded {
		var got []byte
		var err error
		if !m.linux {
			if got, err = next(n); err != nil {
				return fmt.Errorf("message %d: %w; want %x", n, err, m.data)
			}
		}
		want := m.data
		if n >= 2 {
			want = recorded.seal(tags.update(m, got))
		}
		if m.linux {
			if _, err := conn.Write(want); err != nil {
				return fmt.Errorf("message %d: %w", n, err)
			}
		} else if !bytes.Equal(got, want) {
			return fmt.Errorf("message %d differs from what Linux accepted:\n got %x\nwant %x", n, got, want)
		}
	}
	if err := conn.CloseWrite(); err != nil {
		return err
	}
	if extra, err := next(len(recorded)); !errors.Is(err, io.EOF) {
		return fmt.Errorf("after the last message came %x and %v, want an orderly close", extra, err)
	}
	return nil
}

// stags maps the STags that warpcm picked in the recording, at random, to those
// that it picks now.
type stags map[[4]byte][4]byte

// update returns a recorded FPDU with today's STags. It learns them from live,
// the FPDU that warpcm has just sent in the place of one of its own.
func (s stags) update(m message, live []byte) []byte {
	const rpingSize, rpingSTag = 16, 8 // rping's description of a buffer
	var at int
	switch op := m.opcode(); {
	case m.linux && (op == opWrite || op == opReadResponse):
		at = taggedSTag
	case m.linux && op == opReadRequest:
		at = readSourceSTag
	case !m.linux && op == opReadRequest:
		at = readSinkSTag
	case !m.linux && op == opSend && len(m.data) == untaggedPayload+rpingSize+crcSize:
		at = untaggedPayload + rpingSTag
	default:
		return m.data
	}
	old := [4]byte(m.data[at:])
	if len(live) == len(m.data) && old != [4]byte{} {
		s[old] = [4]byte(live[at:])
	}
	data := bytes.Clone(m.data)
	if now, ok := s[old]; ok {
		copy(data[at:], now[:])
	}
	return data
}
