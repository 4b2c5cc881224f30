package rdmap_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/internal/wire"
)

// The bits of FuzzInput's first argument.
const (
	fuzzCRC     = 1 << iota
	fuzzMarkers // in both directions
	fuzzRaw     // the input is the stream itself, and not segments behind their lengths
	fuzzHolds   // early messages are held
	fuzzCloses  // Close comes first
)

// FuzzInput feeds a core that has regions, receives, a Read and an atomic, in pieces
// of a given size. Whatever arrives, the connection ends, each request completes once,
// the output is well formed with nothing after a Terminate, and only memory that was
// open to the peer changes.
func FuzzInput(f *testing.F) {
	const size = 64
	payload := bytes.Repeat([]byte{7}, size)
	valid := append([]sp.Segment{
		sp.Write(sinkSTag, 8, payload[:16]),
		sp.ReadRequest{Size: size, SourceSTag: sourceSTag}.Segment(1),
		sp.AtomicRequest{Op: sp.CmpSwap, STag: counterSTag, Mask: 0xff}.Segment(2),
		sp.Tagged(sp.OpReadResponse, 0x5101, 0, payload),
		sp.AtomicResponse{ID: 0x5102}.Segment(1),
		sp.Immediate(1, 7),
	}, sp.SendInvalidate(2, sinkSTag, payload).Split(16)...)
	for mode := range byte(2 * fuzzCloses) {
		script := scriptOf(valid...)
		if mode&fuzzRaw != 0 {
			script = frame(mode, script)
		}
		f.Add(mode, mode*7, script)
	}
	f.Add(byte(fuzzCRC), byte(255), scriptOf(sp.Send(1, payload[:5]), sp.Send(2, payload), sp.Send(3, nil)))

	f.Fuzz(func(t *testing.T, mode, piece byte, input []byte) {
		clock, source := startTime, bytes.Clone(payload)
		h := &host{now: &clock, socket: new(socket), mss: 200, regions: map[uint32]region{
			sourceSTag:  {source, rdmap.RemoteRead},
			sinkSTag:    {make([]byte, size), rdmap.RemoteWrite},
			counterSTag: {make([]byte, 8), rdmap.RemoteAtomic},
		}}
		var c rdmap.Conn
		config := rdmap.Config{RecvWait: -1, CloseTimeout: time.Second}
		if mode&fuzzHolds != 0 {
			config.RecvWait, config.EarlyBytes = time.Second, 1<<30
		}
		c.Init(h, config)
		direction := rdmap.Direction{Stream: streamFor(mode)}
		c.Start(&rdmap.Terms{In: direction, Out: direction, IRD: 2, ORD: 2})

		memory, pending := make([]byte, 4*size), map[*rdmap.Work]bool{} // the last quarter is nobody's
		for i, op := range []rdmap.Op{rdmap.Recv, rdmap.Recv, rdmap.Read, rdmap.FetchAdd} {
			w := rdmap.NewWork(op)
			if pending[w] = true; op != rdmap.FetchAdd {
				_ = w.SetBuffers(memory[i*size:][:size], nil)
			}
			if op == rdmap.Recv {
				c.AddRecv(w)
			} else {
				c.PostSend(w)
			}
		}
		if mode&fuzzCloses != 0 {
			c.Close(false)
		}
		if mode&fuzzRaw == 0 {
			input = frame(mode, input)
		}

		var output []byte
		for ended := false; ; {
			for c.HasOutput() {
				if batch := c.Output(rdmap.MaxOutput); len(batch.Rest()) > 0 {
					output = append(output, batch.Rest()...)
					c.Wrote(len(batch.Rest()))
				}
			}
			for _, e := range c.Events() {
				if e.Kind == rdmap.Completed && !pending[e.Work] {
					t.Fatalf("a %v completed twice", e.Work.Op)
				}
				delete(pending, e.Work)
			}
			if ended || !c.WantsInput() {
				break
			}
			if n := copy(c.InputSpace(), input[:min(len(input), int(piece)+1)]); n > 0 {
				input = input[n:]
				c.Input(n)
			} else {
				ended = true
				c.InputEnded(io.EOF)
			}
		}
		c.FreeBuffers()

		if c.Err() == nil || len(pending) > 0 || h.acquired {
			t.Errorf("the end is %v, with %d requests left; a region is kept: %v", c.Err(), len(pending), h.acquired)
		}
		if !bytes.Equal(source, payload) || !bytes.Equal(memory[3*size:], make([]byte, size)) {
			t.Error("memory changed that was not open to the peer")
		}
		checkOutput(t, mode, output)
	})
}

func streamFor(mode byte) wire.Stream {
	return wire.Stream{CRC: mode&fuzzCRC != 0, Markers: mode&fuzzMarkers != 0}
}

func scriptOf(segments ...sp.Segment) (script []byte) {
	for _, s := range segments {
		script = append(binary.BigEndian.AppendUint16(script, uint16(len(s.Bytes()))), s.Bytes()...)
	}
	return script
}

// frame turns segments, each behind its length, into FPDUs.
func frame(mode byte, script []byte) (fpdus []byte) {
	for stream := streamFor(mode); len(script) >= 2; {
		n := min(int(binary.BigEndian.Uint16(script)), len(script)-2)
		fpdus, script = stream.Append(fpdus, script[2:][:n]), script[2+n:]
	}
	return fpdus
}

func checkOutput(t *testing.T, mode byte, output []byte) {
	for stream := streamFor(mode); len(output) > 0; {
		n := stream.Need(output)
		ulpdu, err := stream.Open(output[:n])
		if err != nil {
			t.Fatal(err)
		}
		output = output[n:]
		if s, err := sp.ParseSegment(ulpdu); err != nil || s.Opcode == sp.OpTerminate && len(output) > 0 {
			t.Fatalf("%v is malformed, or a Terminate with %d bytes behind it: %v", s, len(output), err)
		}
	}
}
