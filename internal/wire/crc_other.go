//go:build !amd64 || purego

package wire

import "hash/crc32"

const bestCRC = crcLibrary

// sumAndCopy adds b to the CRC-32C sum, and copies src to dst.
func (crcForm) sumAndCopy(sum uint32, b, dst, src []byte) uint32 {
	copy(dst, src)
	return crc32.Update(sum, castagnoli, b)
}
