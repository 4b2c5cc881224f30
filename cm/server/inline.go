package server

import "github.com/warpcm/warpcm/transport"

// An inline receive starts with a piece of firstPiece bytes, which most messages fit.
const firstPiece = 4 << 10

// An inlineMessage is a message on its way from the engine into gRPC. While the user has
// memory to spare it is gathered whole, so that the peer's Send can finish and the client
// gets few parts. Otherwise each piece is passed on as it fills.
type inlineMessage struct {
	h      *hosted
	memory allowance
	size   int      // so far
	split  bool     // some has been passed on
	pieces []*chunk // that are full, and not yet passed on
	posted *chunk   // nil for the first piece
}

func (m *inlineMessage) drop() {
	freeChunks(m.pieces)
	m.posted.Free()
	m.size, m.split, m.pieces, m.posted = 0, false, nil, nil
}

// received acts on the completion of a piece of r.
func (m *inlineMessage) received(r *receive, c *transport.Completion) (err error) {
	h, last := m.h, !c.More || c.Withdrawn
	if m.posted == nil && last {
		if err := h.out.put(messageEvent, h.messageEvent(r, c), h.receives.first[:c.Len]); err != nil {
			return err
		}
		h.receives.finish(r, false)
		return h.out.flushSingle()
	}
	if m.posted == nil {
		if m.posted, err = m.awaitPiece(c.Len); err != nil {
			return err
		}
		copy(m.posted.SliceBuffer, h.receives.first)
	}
	m.posted.SliceBuffer = m.posted.SliceBuffer[:c.Len]
	m.size, m.pieces, m.posted = m.size+c.Len, append(m.pieces, m.posted), nil
	end := *c
	if !last {
		if posted, err := m.postNext(r); posted || err != nil {
			return err
		}
		end.Withdrawn = true
	}
	end.More = end.More || end.Withdrawn
	answered := receive{id: r.id}
	h.receives.finish(r, false)
	m.size, m.split = 0, false
	return m.pass(&answered, &end)
}

// postNext gives the engine the next piece, and reports false if r has been canceled.
func (m *inlineMessage) postNext(r *receive) (posted bool, err error) {
	// The pieces end at 64 KiB, at 256 KiB, and at each multiple of maxPart.
	size := maxPart - m.size%maxPart
	for _, end := range [...]int{256 << 10, 64 << 10} {
		if m.size < end {
			size = end - m.size
		}
	}
	size = min(size, m.h.maxMessage-m.size)
	if m.posted = m.memory.tryChunk(size); m.posted == nil && m.size < maxPart && !m.split {
		if err := m.h.out.flush(); err != nil {
			return false, err
		}
		if m.posted, err = m.memory.awaitWholeChunk(m.h.stream.Context(), size, len(m.pieces)); err != nil {
			return false, m.h.checkSent(err)
		}
	}
	if m.posted == nil {
		m.split = true
		if err := m.pass(r, &transport.Completion{More: true}); err != nil {
			return false, err
		}
		if m.posted, err = m.awaitPiece(size); err != nil {
			return false, err
		}
	}
	if !m.h.receives.postPiece(r, m.posted.SliceBuffer, m.size+m.posted.Len() < m.h.maxMessage) {
		m.posted.Free()
		m.posted = nil
	}
	return m.posted != nil, nil
}

func (m *inlineMessage) awaitPiece(n int) (*chunk, error) {
	if err := m.h.out.flush(); err != nil {
		return nil, err
	}
	piece, err := m.memory.awaitChunk(m.h.stream.Context(), n)
	return piece, m.h.checkSent(err)
}

// pass sends the pieces in parts of up to maxPart. end describes the last.
func (m *inlineMessage) pass(r *receive, end *transport.Completion) error {
	for {
		n := 0
		for size := 0; n < len(m.pieces) && size+m.pieces[n].Len() <= maxPart; n++ {
			size += m.pieces[n].Len()
		}
		part, rest := m.pieces[:n], m.pieces[n:]
		if len(rest) == 0 {
			m.pieces = nil
			return m.h.out.addChunks(messageEvent, m.h.messageEvent(r, end), part...)
		}
		m.pieces = rest
		if err := m.h.out.addChunks(messageEvent, m.h.messageEvent(r, &transport.Completion{More: true}), part...); err != nil {
			return err
		}
	}
}
