package scriptpeer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The keys that open the two start-up frames (RFC 5044, section 7.1.1).
const (
	RequestKey = "MPA ID Req Frame"
	ReplyKey   = "MPA ID Rep Frame"
)

// The flags of a start-up frame (RFC 5044, section 7.1.1; RFC 6581, section 6).
const (
	FlagMarkers  = 0x80
	FlagCRC      = 0x40
	FlagReject   = 0x20
	FlagEnhanced = 0x10
)

// A Frame is an MPA request or reply. Nothing in it is validated, so any
// field may hold a value that the RFCs forbid.
type Frame struct {
	Key         string // cut or padded with zeros to 16 bytes
	Flags       byte
	Revision    byte
	Enhanced    *Enhanced // sent ahead of PrivateData if not nil, whatever Flags says
	PrivateData []byte
	LengthError int // added to the true PD_Length
}

// Enhanced is the word that opens the private data of an enhanced frame
// (RFC 6581, section 9).
type Enhanced struct {
	PeerToPeer bool   // A
	SendNop    bool   // B
	WriteNop   bool   // C
	ReadNop    bool   // D
	IRD, ORD   uint16 // 14 bits each
}

// Request returns a request that asks for CRCs: enhanced and of revision 2 if
// e is not nil, and of revision 1 otherwise.
func Request(e *Enhanced, privateData []byte) Frame { return newFrame(RequestKey, e, privateData) }

// Reply is like [Request], for a reply that accepts.
func Reply(e *Enhanced, privateData []byte) Frame { return newFrame(ReplyKey, e, privateData) }

func newFrame(key string, e *Enhanced, privateData []byte) Frame {
	f := Frame{Key: key, Flags: FlagCRC, Revision: 1, Enhanced: e, PrivateData: privateData}
	if e != nil {
		f.Flags |= FlagEnhanced
		f.Revision = 2
	}
	return f
}

// Has reports whether flag is set.
func (f Frame) Has(flag byte) bool { return f.Flags&flag != 0 }

// Bytes returns the frame as it goes on the wire.
func (f Frame) Bytes() []byte {
	var data []byte
	if e := f.Enhanced; e != nil {
		data = be.AppendUint16(data, bit[uint16](e.PeerToPeer, 15)|bit[uint16](e.SendNop, 14)|e.IRD&0x3fff)
		data = be.AppendUint16(data, bit[uint16](e.WriteNop, 15)|bit[uint16](e.ReadNop, 14)|e.ORD&0x3fff)
	}
	data = append(data, f.PrivateData...)

	b := make([]byte, 16, 20+len(data))
	copy(b, f.Key)
	b = append(b, f.Flags, f.Revision)
	b = be.AppendUint16(b, uint16(len(data)+f.LengthError))
	return append(b, data...)
}

// ReadFrame reads one frame from r, and not a byte more. It returns io.EOF if
// r ends before the frame begins.
func ReadFrame(r io.Reader) (Frame, error) {
	var head [20]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Frame{}, err
	}
	f := Frame{Key: string(head[:16]), Flags: head[16], Revision: head[17]}
	data := make([]byte, be.Uint16(head[18:]))
	if _, err := io.ReadFull(r, data); err != nil {
		return f, fmt.Errorf("reading %d bytes of private data: %w", len(data), midway(err))
	}
	if f.Has(FlagEnhanced) {
		if len(data) < 4 {
			return f, fmt.Errorf("enhanced frame with only %d bytes of private data", len(data))
		}
		first, second := be.Uint16(data), be.Uint16(data[2:])
		f.Enhanced = &Enhanced{
			PeerToPeer: first&0x8000 != 0, SendNop: first&0x4000 != 0, IRD: first & 0x3fff,
			WriteNop: second&0x8000 != 0, ReadNop: second&0x4000 != 0, ORD: second & 0x3fff,
		}
		data = data[4:]
	}
	if len(data) > 0 {
		f.PrivateData = data
	}
	return f, nil
}

var be = binary.BigEndian

// bit returns a value in which only bit n may be set.
func bit[T byte | uint16](set bool, n int) T {
	if set {
		return 1 << n
	}
	return 0
}

// midway keeps an end of input inside a frame from looking like a clean one.
func midway(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
