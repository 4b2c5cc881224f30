package wire

import "hash/crc32"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum returns the CRC-32C of b.
func checksum(b []byte) uint32 {
	if sum, ok := fastChecksum(b); ok {
		return sum
	}
	return crc32.Update(0, castagnoli, b)
}
