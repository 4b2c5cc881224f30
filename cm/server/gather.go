package server

import "github.com/warpcm/warpcm/transport"

// A gathering is a Send that comes in parts. The engine sends it from a list of pieces, so
// it is never copied as it grows.
type gathering struct {
	begun  bool
	size   uint64
	pieces [][]byte
	held   []hold
}

// checkWhole fails if a Send still lacks its last part.
func (g *gathering) checkWhole(what string) error {
	if g.begun {
		return outOfOrder("%s before the last part of a Send, so its %d bytes were not sent", what, g.size)
	}
	return nil
}

func (g *gathering) drop() {
	for i := range g.held {
		g.held[i].release()
	}
	*g = gathering{}
}

// gather adds a part, which counts against the user's limit.
func (o *operations) gather(data []byte) error {
	const (
		leastPiece = 4 << 10
		leastKept  = 32 << 10
		// Each new piece is at least this share of the whole, so 4 GiB need under 400.
		growth = 32
	)
	g := &o.gathered
	if g.size+uint64(len(data)) > maxRegion {
		return invalid("a message cannot have more than %d bytes", uint64(maxRegion))
	}
	if !g.begun {
		// The connection's earlier operations must not be why there is no room.
		for completed, holding := o.progress(); holding; completed, holding = o.progress() {
			if err := o.awaitCompleted(completed + 1); err != nil {
				return err
			}
		}
	}
	g.begun = true
	size := g.size + uint64(len(data))
	if last := len(g.pieces) - 1; last >= 0 {
		n := min(len(data), cap(g.pieces[last])-len(g.pieces[last]))
		g.pieces[last], data = append(g.pieces[last], data[:n]...), data[n:]
	}
	if len(data) > 0 {
		keep := len(data) >= leastKept && o.message != nil && len(g.pieces) < transport.MaxBufs/2
		room := max(len(data), leastPiece, int(g.size/growth))
		if keep { // the request itself becomes the piece
			room = len(o.message)
			o.held.release()
		}
		h, err := o.requests.take(room)
		if err != nil {
			return err
		}
		if data = data[:len(data):len(data)]; !keep {
			data = append(make([]byte, 0, room), data...)
		}
		g.pieces, g.held = append(g.pieces, data), append(g.held, h)
	}
	g.size = size
	return nil
}
