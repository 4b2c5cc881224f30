package wire

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestChecksumAtEveryLength(t *testing.T) {
	data := make([]byte, 10000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for n := range len(data) - 8 {
		b := data[n/4%8:][:n]
		if got, want := checksum(b), crc32.Checksum(b, castagnoli); got != want {
			t.Fatalf("%d bytes: got %#x, want %#x", n, got, want)
		}
	}
}

func BenchmarkChecksum(b *testing.B) {
	library := func(p []byte) uint32 { return crc32.Checksum(p, castagnoli) }
	for _, n := range []int{84, 1444, 8944} {
		for name, sum := range map[string]func([]byte) uint32{"ours": checksum, "library": library} {
			b.Run(fmt.Sprint(n, "/", name), func(b *testing.B) {
				p := make([]byte, n)
				b.SetBytes(int64(n))
				for b.Loop() {
					sum(p)
				}
			})
		}
	}
}
