package rdmap

import "github.com/warpcm/warpcm/internal/wire"

// iWARP has no Send with Immediate. This file adds one, made of messages that are legal for any peer.
//
// The sender first asks, once, with a zero-length Read whose source offset is immediateMark.
// A peer that has the extension puts that mark in its response's offset, where any other
// repeats the sink offset, which is 0. From then on, a zero-length Write whose offset has the
// mark in its high half gives its low half to the Send that follows.
const immediateMark = 0x77696d6d << 32 // "wimm"

// An agreement says whether the peer has the extension.
type agreement uint8

const (
	notAsked agreement = iota
	asked
	agreed
	declined
)

var errNoSendImmediate = Invalid("the peer does not take a Send with Immediate, which is an extension of warpcm's")

// holdsImmediate reports whether w has to wait for the peer's answer, or for room to ask.
func (sq *sendQueue) holdsImmediate(w *Work) bool {
	return w.WithImmediate && (sq.immediates == asked || sq.immediates == notAsked && sq.atORD())
}

// stageImmediate takes the next step that comes before the Send of w.
func (c *Conn) stageImmediate(w *Work) {
	switch sq := &c.sq; {
	case sq.immediates == agreed:
		c.stageSmall(&wire.Header{Opcode: wire.OpWrite, STag: emptySTag, Offset: immediateMark | uint64(uint32(w.Value))}, nil)
		w.wrote, c.tx.midMessage = true, true
	case sq.immediates == declined || sq.ord == 0:
		w.Failure = errNoSendImmediate
	default:
		sq.immediates = asked
		c.stageEmptyRead(immediateMark, response{query: true})
	}
}

// answerQuery marks the response to a zero-length Read, if that asks for the extension and we have it.
func (c *Conn) answerQuery(request *wire.ReadRequest, response *wire.Header) {
	if c.config.SendImmediate && request.SourceSTag == emptySTag && request.SourceOffset == immediateMark {
		response.Offset, c.rx.takesImmediates = immediateMark, true
	}
}

func (sq *sendQueue) noteAnswer(response *wire.Header) {
	if sq.immediates = declined; response.Offset == immediateMark {
		sq.immediates = agreed
	}
}

// noteImmediate keeps the value in a zero-length Write, if it has one.
func (rx *receiver) noteImmediate(h *wire.Header) {
	if rx.takesImmediates && h.STag == emptySTag && h.Offset>>32 == immediateMark>>32 {
		rx.immediate, rx.hasImmediate = uint32(h.Offset), true
	}
}
