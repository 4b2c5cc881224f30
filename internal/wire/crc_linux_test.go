package wire

import (
	"bytes"
	"hash/crc32"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// guarded returns a page between two that cannot be touched.
func guarded(t *testing.T) []byte {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 3*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	middle := memory[page : 2*page : 2*page]
	if err := unix.Mprotect(middle, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return middle
}

// Each slice lies from 0 to 63 bytes behind one guard page, and then as far before the other.
func TestSumAndCopyBetweenGuardPages(t *testing.T) {
	sums, to, from := guarded(t), guarded(t), guarded(t)
	copy(from, random(2 * len(sums))[len(sums):])
	copy(sums, random(len(sums)))
	zeros := make([]byte, len(to))
	eachForm(t, func(t *testing.T, form crcForm) {
		check := func(n, copied, gap int) {
			for _, start := range []func(size, gap int) int{
				func(_, gap int) int { return gap },
				func(size, gap int) int { return len(to) - size - gap },
			} {
				b, at := sums[start(n, gap):][:n], start(copied, gap*5%64)
				dst, src := to[at:][:copied], from[start(copied, gap*3%64):][:copied]
				if got, want := form.sumAndCopy(uint32(gap), b, to[at:], src), crc32.Update(uint32(gap), castagnoli, b); got != want || !bytes.Equal(dst, src) {
					t.Fatalf("summing %d bytes and copying %d, %d from a guard: got %#x, want %#x and an equal copy", n, copied, gap, got, want)
				}
				if clear(dst); !bytes.Equal(to, zeros) {
					t.Fatalf("summing %d bytes and copying %d, %d from a guard, wrote outside the copy", n, copied, gap)
				}
			}
		}
		for n := range 1600 {
			for gap := range 64 {
				check(n, max(n-16-gap%8, 0), gap) // as in a run
			}
		}
		for n := 0; n < 600; n += 4 {
			for copied := range 600 {
				check(n, copied, 0)
			}
		}
	})
}
