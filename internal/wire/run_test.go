package wire

import "testing"

// BenchmarkRun frames and places 256 KiB at a time, out of and into more memory than a core's cache holds.
func BenchmarkRun(b *testing.B) {
	const size, count, batches = 1424, 184, 16
	s, memory := Stream{CRC: true}, make([]byte, batches*count*size)
	for i := range memory {
		memory[i] = byte(i)
	}
	framed := s.AppendRun(nil, &Header{Opcode: OpWrite}, memory[:count*size], size)
	each := func(name string, f func(part []byte)) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(count * size)
			for i := 0; b.Loop(); i++ {
				f(memory[i%batches*count*size:][:count*size])
			}
		})
	}
	each("append", func(part []byte) { s.AppendRun(framed[:0], &Header{Opcode: OpWrite}, part, size) })
	each("open", func(part []byte) {
		if n, _ := s.OpenRun(part, framed, &Header{Opcode: OpWrite}, size); n != count {
			b.Fatalf("%d of %d FPDUs were placed", n, count)
		}
	})
}
