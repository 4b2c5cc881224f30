package bench

import (
	"testing"

	"github.com/warpcm/warpcm/transport"
)

// FuzzRequest checks that whatever a server accepts is charged for the memory
// that it would allocate, and means the same when encoded again.
func FuzzRequest(f *testing.F) {
	for _, p := range []Plan{{Kind: Connect}, {Latency, Write, 64, true}, {Bandwidth, Send, MaxSize, false}, {Bandwidth, Read, MaxSize + 1, false}} {
		b, err := encodeRequest(p, transport.Remote{STag: 7, Length: 64})
		if err != nil {
			f.Fatal(err)
		}
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		_, _ = decodeReply(b)
		p, region, err := decodeRequest(b)
		if err != nil {
			return
		}
		if p.Kind != Connect && (p.Size < 1 || p.Size > MaxSize || p.serverMemory() < int64(p.buffers(true)+1)*int64(p.Size)) {
			t.Fatalf("accepted %+v for %d bytes", p, p.serverMemory())
		}
		if b, err = encodeRequest(p, region); err != nil {
			t.Fatal(err)
		}
		if again, sameRegion, err := decodeRequest(b); err != nil || again != p || sameRegion != region {
			t.Errorf("%+v came back as %+v, %v", p, again, err)
		}
	})
}

func TestSampleNoticesALostMessage(t *testing.T) {
	p := newPattern(1000)
	for n := range int64(2 * shifts) {
		if p.sample(n, p.message(n)) != nil || p.sample(n, p.message(n+1)) == nil || p.sample(n, p.message(n)[:999]) == nil {
			t.Errorf("message %d is misjudged", n)
		}
	}
}
