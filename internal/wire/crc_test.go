package wire

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

// eachForm runs f for every form that this processor has.
func eachForm(t *testing.T, f func(*testing.T, crcForm)) {
	for form := range bestCRC + 1 {
		t.Run(form.String(), func(t *testing.T) { f(t, form) })
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestChecksumAtEveryLength(t *testing.T) {
	data := random(MaxFPDU + 64)
	eachForm(t, func(t *testing.T, form crcForm) {
		for at := range 4 {
			want := uint32(0)
			for n := range MaxFPDU {
				if b := data[at:][:n]; n < 10000 || n%4 == 0 && at == 1 {
					if got := form.sumAndCopy(0, b, nil, nil); got != want {
						t.Fatalf("%d bytes at %d: got %#x, want %#x", n, at, got, want)
					}
				}
				want = crc32.Update(want, castagnoli, data[at+n:][:1])
			}
		}
	})
}

func BenchmarkChecksum(b *testing.B) {
	for _, n := range []int{84, 276, 1444, 8944, 64772} {
		for form := range bestCRC + 1 {
			b.Run(fmt.Sprint(n, "/", form), func(b *testing.B) {
				p := make([]byte, n)
				b.SetBytes(int64(n))
				for b.Loop() {
					form.sumAndCopy(0, p, nil, nil)
				}
			})
		}
	}
}
