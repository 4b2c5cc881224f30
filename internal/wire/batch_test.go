package wire

import (
	"math/rand/v2"
	"testing"
)

// randomBatch returns FPDUs of up to mulpdu bytes, and which places are inside a trailer.
func randomBatch(random *rand.Rand, mulpdu int) (b Batch, inTrailer map[int]bool) {
	inTrailer = map[int]bool{}
	stream, largest := b.Stream, max(mulpdu>>random.IntN(8), TaggedHeaderLen)
	for range 1 + random.IntN(200) {
		size := mulpdu
		if random.IntN(2) == 0 {
			size = TaggedHeaderLen + random.IntN(largest-TaggedHeaderLen+1)
		}
		start := len(b.FPDUs)
		b.FPDUs = stream.Append(b.FPDUs, make([]byte, size))
		for at := start + lengthLen + size + 1; at < len(b.FPDUs); at++ {
			inTrailer[at] = true
		}
		b.Padded = b.Padded || (lengthLen+size)%4 != 0
	}
	return b, inTrailer
}

// The test plays TCP: it cuts each record at every MSS, and beyond the window also
// at random, though never in a record of one segment.
func TestNoSegmentEndsInsideATrailer(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := Sender{MSS: 90 + random.IntN(1500)}
		s.WordAligned = s.MSS%4 == 0
		b, inTrailer := randomBatch(random, MULPDU(s.MSS+random.IntN(2)*random.IntN(500), false)) // the MSS may have shrunk
		for len(b.Rest()) > 0 {
			s.Window = random.IntN(2*len(b.Rest())) - 100
			ends := []int{len(b.Rest())}
			if b.NeedsRecords(s) {
				ends = b.Records(make([]int, 0, 1+random.IntN(20)), s)
			}
			start := 0
			for _, end := range ends {
				for at := start; at < end; {
					step := s.MSS
					if at+step > s.Window && end-start > s.MSS && random.IntN(2) == 0 {
						step = max(4+4*random.IntN(s.MSS/4), (s.Window-at+3)&^3)
					}
					if at = min(at+step, end); inTrailer[b.Written+at] {
						t.Fatalf("seed %d, %+v: the record from %d to %d is cut at %d, inside a trailer", seed, s, start, end, at)
					}
				}
				start = end
			}
			b.Written += start
		}
	}
}

func TestRecordsWithinTheWindowAreLong(t *testing.T) {
	for _, mss := range []int{1448, 1398, 1229} {
		for _, size := range []int{UntaggedHeaderLen + 1, MULPDU(mss, false)} {
			var b Batch
			for stream := b.Stream; len(b.FPDUs) < 1<<20; {
				b.FPDUs = stream.Append(b.FPDUs, make([]byte, size))
			}
			ends := b.Records(make([]int, 0, 1000), Sender{MSS: mss, Window: 2 << 20, WordAligned: mss%4 == 0})
			if perRecord := len(b.FPDUs) / len(ends); ends[len(ends)-1] != len(b.FPDUs) || perRecord < mss*9/10 || size > 1000 && len(ends) > 2 {
				t.Errorf("MSS %d, ULPDUs of %d: %d records, up to byte %d", mss, size, len(ends), ends[len(ends)-1])
			}
		}
	}
}
