//go:build !purego

package wire

import (
	"hash/crc32"
	"unsafe"

	"golang.org/x/sys/cpu"
)

var bestCRC = func() crcForm {
	switch x := &cpu.X86; {
	case !x.HasSSE42 || !x.HasPCLMULQDQ:
		return crcLibrary
	case !x.HasAVX2 || !hasVPCLMULQDQ():
		return crcThirds
	case !x.HasAVX512F || !x.HasAVX512VPCLMULQDQ:
		return crcFold256
	default:
		return crcFold512
	}
}()

// hasVPCLMULQDQ asks CPUID, since x/sys/cpu reports that only together with AVX-512.
func hasVPCLMULQDQ() bool

// sumAndCopy adds b to the CRC-32C sum, and copies src to dst, which has room for it. None
// of the three overlap. A sum leaves the processor's memory units idle and a copy its
// multipliers, so where the form can do both in one loop, the copy is nearly free.
func (f crcForm) sumAndCopy(sum uint32, b, dst, src []byte) uint32 {
	words := len(b)%4 == 0
	if f >= crcThirds && words && len(b) <= foldSize && len(src) == 0 {
		return sumShort(b, sum)
	}
	dst = dst[:len(src)]
	if f >= crcFold256 && words && len(b) > foldSize {
		if len(src) < foldSize || len(src) > len(b) {
			copy(dst, src)
			src = nil
		}
		last := &folds.byWords[(len(b)-1)%foldSize/4+1]
		if f == crcFold512 {
			return fold512(b, unsafe.SliceData(dst), src, last, sum)
		}
		return fold256(b, unsafe.SliceData(dst), src, last, sum)
	}

	if third := len(b) / 24; f >= crcThirds && words && third > 0 && third <= maxThird {
		to, from := dst, src
		if len(src) == 0 {
			to, from = b, b // fetching from nil is slow
		}
		sum = sumInThirds(b, third, powers[2*third], powers[4*third], &from[0], &to[0], sum)
	} else {
		sum = crc32.Update(sum, castagnoli, b)
	}
	copy(dst, src)
	return sum
}

// powers[n] is x^(32n-33) modulo the polynomial, with its bits reversed. A carry-less
// product with it moves a sum across n words of 4 bytes.
var powers = func() (table [4*maxThird + 1]uint32) {
	power := uint32(1 << 31) // x^0
	for range 33 {
		low := power >> 31
		power = (power^crc32.Castagnoli&-low)<<1 | low
	}
	for n := range table {
		table[n] = power
		for range 32 {
			power = power>>1 ^ crc32.Castagnoli&-(power&1)
		}
	}
	return table
}()

// sumShort sums whole words one after another. That leaves the processor room to begin
// the sum of the next FPDU, and so is quickest for many short ones.
//
//go:noescape
func sumShort(b []byte, sum uint32) uint32

// The CRC32 instruction takes three cycles but can start in every one, so full
// speed needs three independent sums. hash/crc32 arranges that only for blocks of
// 504 and 4032 bytes, which leaves a third of an Ethernet-sized FPDU to the slow way.

// maxThird bounds each third, in 8-byte words. It covers a jumbo frame, and
// beyond that hash/crc32 is as fast.
const maxThird = 384

// sumInThirds sums three runs of so many 8-byte words side by side, joins them, and adds
// the rest of b, four bytes at a time. Meanwhile it fetches as many bytes at src and dst
// into the cache. It does not touch those, so they may be fewer or not mapped.
//
//go:noescape
func sumInThirds(b []byte, words int, shiftOne, shiftTwo uint32, src, dst *byte, sum uint32) uint32

// Folding keeps foldSize bytes that have the same CRC as all the bytes so far. Each step
// moves them on by a multiplication, 16 bytes to a lane, and adds the next bytes of b.
const foldSize = 128

// A multiplier moves a lane by some distance. Its halves are for the lane's halves.
type multiplier [2]uint64

// foldTables are the constants of fold256 and fold512.
type foldTables struct {
	toEnd   [foldSize / 16]multiplier  // each lane to the last one
	byWords [foldSize/4 + 1]multiplier // a lane by so many words
	mask    [2 * foldSize]byte         // zeros, and then as many ones
}

var folds = func() (t foldTables) {
	for n := range t.byWords {
		t.byWords[n] = multiplier{uint64(powers[n+2]), uint64(powers[n])}
	}
	for lane := range t.toEnd {
		t.toEnd[lane] = t.byWords[4*(len(t.toEnd)-1-lane)]
	}
	for i := range foldSize {
		t.mask[foldSize+i] = 0xff
	}
	return t
}()

// fold256 and fold512 are sumAndCopy for a b of whole words that is longer than foldSize.
// src is empty, or has from foldSize to len(b) bytes. last is for the final step, which
// takes what is left of b: from one word to foldSize bytes.
//
//go:noescape
func fold256(b []byte, dst *byte, src []byte, last *multiplier, sum uint32) uint32

//go:noescape
func fold512(b []byte, dst *byte, src []byte, last *multiplier, sum uint32) uint32
