package rdmap

import (
	"io"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/wire"
)

// A bareHost has no memory, no receives and a peer that acknowledges everything.
type bareHost struct{ Memory }

func (bareHost) Now() time.Duration   { return time.Second }
func (bareHost) MSS() int             { return 1448 }
func (bareHost) Unacked() (int, bool) { return 0, true }
func (bareHost) PeerNotReading() bool { return false }
func (bareHost) SinkSTag() uint32     { return 1 }
func (bareHost) SharedReceive() *Work { return nil }
func (bareHost) Release()             {}

// Whatever the state, a trigger never leads back, and a stream that closes has no work left.
func TestEveryStateAndTrigger(t *testing.T) {
	for from := open; from < stateCount; from++ {
		for trigger := range triggerCount {
			var c Conn
			c.Init(bareHost{}, Config{CloseTimeout: time.Second})
			c.Start(&Terms{})
			c.closing.state, c.closing.discarding = from, from > open
			if from > finishing {
				c.end(ErrClosed)
			}
			c.on(trigger, ErrClosed)
			to, closes := c.closing.state, 0
			for _, e := range c.Events() {
				if e.Kind == CloseStream || e.Kind == ResetStream {
					closes++
				}
			}
			if to < from || to > finishing && c.Err() == nil || (closes == 1) != (to == closed && from != closed) {
				t.Errorf("state %d, trigger %d: state %d, %d closes, error %v", from, trigger, to, closes, c.Err())
			}
			if final := trigger == aborted || trigger == broken; final && to != closed && (from != holding || trigger == broken) {
				t.Errorf("state %d, trigger %d: state %d, want closed", from, trigger, to)
			}
		}
	}
}

func TestIdleConnHoldsNoBuffer(t *testing.T) {
	var a, b Conn
	for _, c := range []*Conn{&a, &b} {
		c.Init(bareHost{}, Config{EarlyBytes: 4 << 20})
		c.Start(&Terms{Out: Direction{Stream: wire.Stream{CRC: true}}, In: Direction{Stream: wire.Stream{CRC: true}}})
	}
	w := NewWork(Send)
	if err := w.SetBuffers(make([]byte, 3<<20), nil); err != nil {
		t.Fatal(err)
	}
	for a.PostSend(w); a.HasOutput(); {
		batch := a.Output(MaxOutput)
		n := copy(b.InputSpace(), batch.Rest())
		a.Wrote(n)
		b.Input(n)
	}
	if b.Stats().Received.Sends != 1 || a.tx.staging != nil || b.rx.input != nil {
		t.Errorf("%+v; the sender holds %d bytes and the receiver %d", b.Stats(), cap(a.tx.staging.Bytes()), cap(b.rx.input.Bytes()))
	}
	if b.InputSpace(); b.WantsInput() {
		b.InputEnded(io.EOF)
	}
	if b.rx.input != nil {
		t.Error("a connection that has ended holds its input buffer")
	}
}
