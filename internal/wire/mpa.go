package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// Sizes in an MPA Request or Reply (RFC 5044, section 7.1.1; RFC 6581, section 9).
const (
	MPAHeaderSize     = 20
	MPAMaxPrivateData = 512 // counting the enhanced word

	// MPAManualDepth, as an IRD or ORD, leaves the value to the application.
	MPAManualDepth = 0x3FFF

	mpaEnhancedSize = 4
)

const (
	mpaRequestKey = "MPA ID Req Frame"
	mpaReplyKey   = "MPA ID Rep Frame"

	// The flags byte.
	mpaMarkers  = 0x80
	mpaCRC      = 0x40
	mpaReject   = 0x20
	mpaEnhanced = 0x10

	// Two of its reserved bits. Linux's siw uses the first to ask for large segments. But as
	// a responder it repeats every reserved bit, so only the second shows that a reply means it.
	mpaLarge       = 0x08
	mpaLargeAgreed = 0x04

	// The enhanced word, whose halves also hold IRD and ORD.
	mpaPeerToPeer = 1 << 31 // A
	mpaSendRTR    = 1 << 30 // B
	mpaWriteRTR   = 1 << 15 // C
	mpaReadRTR    = 1 << 14 // D
)

// An MPAFrame is an MPA Request or Reply, the first thing that each side sends.
type MPAFrame struct {
	Reply    bool
	Revision uint8 // 1 or 2
	Markers  bool  // the sender wants to receive markers
	CRC      bool
	Reject   bool // only in a reply

	// LargeSegments says that the sender wants FPDUs that are longer than a TCP segment.
	LargeSegments bool

	// Enhanced needs revision 2. Without it the fields below are zero.
	Enhanced bool
	IRD, ORD uint16
	// Without PeerToPeer, the three kinds of ready-to-receive are false.
	PeerToPeer                 bool
	SendRTR, WriteRTR, ReadRTR bool

	PrivateData []byte // without the enhanced word
}

// AppendBinary appends the frame to b. Bits that mean nothing in this frame
// are sent as zero.
func (f *MPAFrame) AppendBinary(b []byte) ([]byte, error) {
	n := len(f.PrivateData)
	if f.Enhanced {
		n += mpaEnhancedSize
	}
	switch {
	case f.Revision != 1 && f.Revision != 2, f.Enhanced && f.Revision == 1:
		return b, fmt.Errorf("the frame cannot be sent as MPA revision %d", f.Revision)
	case n > MPAMaxPrivateData:
		return b, fmt.Errorf("%d bytes of private data, but MPA allows %d", n, MPAMaxPrivateData)
	case f.IRD > MPAManualDepth || f.ORD > MPAManualDepth:
		return b, fmt.Errorf("IRD %d or ORD %d does not fit in 14 bits", f.IRD, f.ORD)
	}
	flags := mpaBit(f.Markers, mpaMarkers) | mpaBit(f.CRC, mpaCRC) |
		mpaBit(f.Reply && f.Reject, mpaReject) | mpaBit(f.Enhanced, mpaEnhanced) | mpaBit(f.LargeSegments, mpaLargeFlags(f.Reply))
	b = append(b, mpaKey(f.Reply)...)
	b = append(b, byte(flags), f.Revision)
	b = binary.BigEndian.AppendUint16(b, uint16(n))
	if f.Enhanced {
		word := uint32(f.IRD)<<16 | uint32(f.ORD)
		if f.PeerToPeer {
			word |= mpaPeerToPeer | mpaBit(f.SendRTR, mpaSendRTR) | mpaBit(f.WriteRTR, mpaWriteRTR) | mpaBit(f.ReadRTR, mpaReadRTR)
		}
		b = binary.BigEndian.AppendUint32(b, word)
	}
	return append(b, f.PrivateData...), nil
}

// ParseMPAFrame parses the request, or the reply, that b begins with.
//
// If b is too short, need is a number of bytes that the frame is sure to have
// still to come, so a reader that asks for no more never passes its end. An
// error is reported as soon as b shows it. PrivateData points into b.
func ParseMPAFrame(b []byte, reply bool) (f MPAFrame, need int, err error) {
	if err := checkMPAKey(b, reply); err != nil {
		return f, 0, err
	}
	if len(b) < MPAHeaderSize {
		return f, MPAHeaderSize - len(b), nil
	}
	flags, revision, n := b[16], b[17], int(binary.BigEndian.Uint16(b[18:]))
	enhanced := flags&mpaEnhanced != 0 && revision == 2 // a reserved bit in revision 1
	switch {
	case revision != 1 && revision != 2:
		return f, 0, fmt.Errorf("it uses MPA revision %d, and only 1 and 2 are known", revision)
	case n > MPAMaxPrivateData:
		return f, 0, fmt.Errorf("it announces %d bytes of private data, but MPA allows %d", n, MPAMaxPrivateData)
	case enhanced && n < mpaEnhancedSize:
		return f, 0, fmt.Errorf("it is marked as enhanced, but its %d bytes of private data cannot hold IRD and ORD", n)
	case len(b) < MPAHeaderSize+n:
		return f, MPAHeaderSize + n - len(b), nil
	}
	f = MPAFrame{
		Reply:    reply,
		Revision: revision,
		Markers:  flags&mpaMarkers != 0,
		CRC:      flags&mpaCRC != 0,
		Reject:   reply && flags&mpaReject != 0,
		Enhanced: enhanced,

		LargeSegments: uint32(flags)&mpaLargeFlags(reply) == mpaLargeFlags(reply),
	}
	data := b[MPAHeaderSize : MPAHeaderSize+n : MPAHeaderSize+n]
	if enhanced {
		word := binary.BigEndian.Uint32(data)
		f.IRD, f.ORD = uint16(word>>16)&MPAManualDepth, uint16(word)&MPAManualDepth
		if word&mpaPeerToPeer != 0 {
			f.PeerToPeer = true
			f.SendRTR, f.WriteRTR, f.ReadRTR = word&mpaSendRTR != 0, word&mpaWriteRTR != 0, word&mpaReadRTR != 0
		}
		data = data[mpaEnhancedSize:]
	}
	if len(data) > 0 {
		f.PrivateData = data
	}
	return f, 0, nil
}

// checkMPAKey fails once b cannot be the start of the wanted frame.
func checkMPAKey(b []byte, reply bool) error {
	begins := func(key string) bool {
		n := min(len(b), len(key))
		return bytes.Equal(b[:n], []byte(key)[:n])
	}
	switch {
	case begins(mpaKey(reply)):
		return nil
	case !begins(mpaKey(!reply)):
		return fmt.Errorf("it begins with %+q, which is not MPA", b[:min(len(b), MPAHeaderSize)])
	case reply:
		return errors.New("it is an MPA request: both ends took the active role, or the peer echoes its input")
	}
	return errors.New("it is an MPA reply, and nothing was requested")
}

func mpaKey(reply bool) string {
	if reply {
		return mpaReplyKey
	}
	return mpaRequestKey
}

func mpaLargeFlags(reply bool) uint32 { return mpaLarge | mpaBit(reply, mpaLargeAgreed) }

func mpaBit(set bool, bit uint32) uint32 {
	if set {
		return bit
	}
	return 0
}
