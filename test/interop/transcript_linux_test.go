package interop

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// Places in an MPA request or reply (RFC 5044, section 7.1; RFC 6581, section 9).
const (
	mpaFlags    = 16
	mpaRevision = 17
	mpaHeader   = 20

	flagCRC      = 0x40
	flagReject   = 0x20
	flagEnhanced = 0x10
	flagGSO      = 0x08 // siw's own
	flagP2P      = 0x80 // in the first byte after the header
)

// Places in an FPDU without markers (RFC 5041, section 4; RFC 5040, section 4).
const (
	taggedSTag      = 4
	taggedPayload   = 16
	untaggedPayload = 20
	readSinkSTag    = untaggedPayload
	readSourceSTag  = untaggedPayload + 16
	crcSize         = 4

	opWrite        = 0
	opReadRequest  = 1
	opReadResponse = 2
	opSend         = 3
	opTerminate    = 7
)

// A message is an MPA request, an MPA reply or an FPDU.
type message struct {
	linux bool // who sent it
	data  []byte
}

func (m message) opcode() byte { return m.data[3] & 0x0f }

// readMessage reads a direction's opening frame, or one of the FPDUs after it.
func readMessage(r io.Reader, opening bool) ([]byte, error) {
	b := make([]byte, 2)
	if opening {
		b = make([]byte, mpaHeader)
	}
	if _, err := io.ReadFull(r, b); err != nil {
		return nil, err
	}
	n := int(binary.BigEndian.Uint16(b[len(b)-2:]))
	if !opening {
		n += -(n+2)&3 + crcSize
	}
	rest := make([]byte, n)
	_, err := io.ReadFull(r, rest)
	return slices.Concat(b, rest), err
}

// A transcript holds a connection's messages in the order in which warpcm's
// host saw them: the request, the reply, then the FPDUs.
type transcript []message

// handshake describes a request or reply, as in "rev2 crc p2p".
func handshake(frame []byte) string {
	text, flags := fmt.Sprint("rev", frame[mpaRevision]), frame[mpaFlags]
	for _, f := range []struct {
		set  bool
		name string
	}{
		{flags&flagCRC != 0, " crc"},
		{flags&flagGSO != 0, " gso"},
		{flags&flagReject != 0, " reject"},
		{flags&flagEnhanced != 0 && frame[mpaHeader]&flagP2P != 0, " p2p"},
	} {
		if f.set {
			text += f.name
		}
	}
	return text
}

// isNudge reports whether m, coming next, is one of the zero-length Writes with
// which warpcm wakes a silent Linux. How many it sends depends on timing.
func (tr transcript) isNudge(m message) bool {
	if len(tr) < 2 || m.linux || m.opcode() != opWrite || len(m.data) != taggedPayload+crcSize {
		return false
	}
	isNop := len(tr) == 2 && strings.Contains(handshake(tr[1].data), "p2p")
	return !isNop
}

// seal returns an FPDU with the CRC field that this connection calls for.
func (tr transcript) seal(fpdu []byte) []byte {
	body, sum := fpdu[:len(fpdu)-crcSize], uint32(0)
	if tr[1].data[mpaFlags]&flagCRC != 0 {
		sum = crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))
	}
	return binary.LittleEndian.AppendUint32(bytes.Clone(body), sum)
}

// String returns the form kept in testdata: a sender and hex digits on each line.
func (tr transcript) String() string {
	var b strings.Builder
	for _, m := range tr {
		sender := "warpcm"
		if m.linux {
			sender = "linux"
		}
		fmt.Fprintf(&b, "%-6s %x\n", sender, m.data)
	}
	return b.String()
}

func loadTranscript(t *testing.T, file string) transcript {
	text, err := os.ReadFile(file)
	labtest.Check(t, err)
	var tr transcript
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); fields[0] != "#" {
			data, err := hex.DecodeString(fields[1])
			labtest.Check(t, err)
			tr = append(tr, message{fields[0] == "linux", data})
		}
	}
	return tr
}
