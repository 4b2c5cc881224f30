package wire

import "hash/crc32"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A crcForm is a way to compute the CRC. A processor that has one has those before it.
type crcForm uint8

const (
	crcLibrary crcForm = iota // hash/crc32
	crcThirds                 // the CRC32 instruction, on three parts at once
	crcFold256                // VPCLMULQDQ
	crcFold512
)

// CRCForm names the way in which this processor computes CRCs.
func CRCForm() string { return bestCRC.String() }

func (f crcForm) String() string {
	return [...]string{"hash/crc32", "three-way CRC32", "256-bit VPCLMULQDQ", "512-bit VPCLMULQDQ"}[f]
}

// checksum returns the CRC-32C of b.
func checksum(b []byte) uint32 { return bestCRC.sumAndCopy(0, b, nil, nil) }
