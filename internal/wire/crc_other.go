//go:build !amd64 || purego

package wire

import "hash/crc32"

const bestCRC = crcLibrary

// sumAndCopy returns the CRC-32C of b, and copies src to dst.
func (crcForm) sumAndCopy(b, dst, src []byte) uint32 {
	copy(dst, src)
	return crc32.Update(0, castagnoli, b)
}
