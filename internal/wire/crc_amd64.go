//go:build !purego

package wire

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

// The CRC32 instruction takes three cycles but can start in every one, so full
// speed needs three independent sums. hash/crc32 arranges that only for blocks of
// 504 and 4032 bytes, which leaves a third of an Ethernet-sized FPDU to the slow
// way. This code splits any length in three.

// maxThird bounds each third, in 8-byte words. It covers a jumbo frame, and
// beyond that hash/crc32 is as fast.
const maxThird = 384

// shifts[n] is x^(64n-33) modulo the polynomial, with its bits reversed. A
// carry-less product with it, reduced by one CRC32 instruction, moves a sum
// across n words.
var shifts = func() (table [2*maxThird + 1]uint32) {
	power := uint32(1) // x^31
	for n := 1; n < len(table); n++ {
		table[n] = power
		for range 64 {
			power = power>>1 ^ crc32.Castagnoli&-(power&1)
		}
	}
	return table
}()

// checksum returns the CRC-32C of b.
func checksum(b []byte) uint32 {
	third := len(b) / 24
	if third == 0 || third > maxThird || len(b)%4 != 0 || !cpu.X86.HasSSE42 || !cpu.X86.HasPCLMULQDQ {
		return crc32.Update(0, castagnoli, b)
	}
	return checksumInThirds(b, third, shifts[third], shifts[2*third])
}

// checksumInThirds sums three runs of so many words side by side, joins them,
// and adds the rest of b, four bytes at a time.
//
//go:noescape
func checksumInThirds(b []byte, words int, shiftOne, shiftTwo uint32) uint32
