//go:build !amd64 || purego

package wire

import "hash/crc32"

// checksum returns the CRC-32C of b.
func checksum(b []byte) uint32 { return crc32.Update(0, castagnoli, b) }
