package rdmap

import "github.com/warpcm/warpcm/internal/wire"

// An Observer sees what a Conn does, as it happens. Its methods do not wait, change
// nothing, and keep no buffer.
type Observer interface {
	// Posted gets a request that has joined a queue, with its first buffer.
	Posted(w *Work, head []byte)
	// Segments gets segments that have been framed for sending, or have arrived.
	Segments(s Segments)
	// Event gets every event. Those that are only counted can be ignored.
	Event(e Event)
}

// Segments describes consecutive segments of one message. It holds no pointer, so that
// a Conn that nobody observes can keep headers and small payloads on the stack.
type Segments struct {
	Sent    bool
	Invalid bool        // the header makes no sense
	Header  wire.Header // of the first, but with the Last of the last
	Count   int
	Bytes   int // of payload

	// Head has the first HeadLen bytes of the payload, where those are at hand: for a
	// small message that is sent, and a segment that is received by itself.
	Head    [64]byte
	HeadLen int
}

// Observe shows o all that happens from now on.
func (c *Conn) Observe(o Observer) { c.observer = o }

func (c *Conn) observePost(w *Work) {
	head := w.data.head
	if len(head) == 0 && len(w.data.list) > 0 {
		head = w.data.list[0]
	}
	c.observer.Posted(w, head)
}

// observeSegment reports one segment.
func (c *Conn) observeSegment(sent bool, h *wire.Header, payload []byte) {
	s := Segments{Sent: sent, Header: *h, Count: 1, Bytes: len(payload)}
	s.HeadLen = copy(s.Head[:], payload)
	c.observer.Segments(s)
}

// observeEncoded reports one segment that is in its wire form.
func (c *Conn) observeEncoded(sent bool, segment []byte) {
	var h wire.Header
	if payload, err := h.Parse(segment); err == nil {
		c.observeSegment(sent, &h, payload)
	} else {
		c.observer.Segments(Segments{Sent: sent, Invalid: true, Count: 1, Bytes: len(segment)})
	}
}

// observeRun reports n bytes in segments of size bytes, which h has been moved past.
func (c *Conn) observeRun(sent bool, h *wire.Header, n, size int) {
	if n > 0 {
		s := Segments{Sent: sent, Header: *h, Count: (n + size - 1) / size, Bytes: n}
		s.Header.Offset -= uint64(n)
		c.observer.Segments(s)
	}
}
