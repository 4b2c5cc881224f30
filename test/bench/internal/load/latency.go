//go:build linux

package load

import (
	"time"

	"github.com/warpcm/warpcm/transport"
)

// activeQPs is how many of a CQ's QPs take turns to carry the round trips.
const activeQPs = 10

// turn returns the QP that carries exchange n.
func (v *verbs) turn(n int64) *transport.QP {
	active := min(activeQPs, len(v.qps))
	return v.qps[int(n%int64(active))*(len(v.qps)/active)]
}

// expect posts the receive for exchange n.
func (v *verbs) expect(n int64) error { return v.turn(n).PostRecv(transport.RecvWR{Buf: v.buffer(n)}) }

// exchange makes a round trip by posting and waiting on the CQ. Like echo, it
// keeps a receive posted ahead.
func (v *verbs) exchange(n int64) ([]byte, error) {
	if err := v.turn(n).PostSend(transport.SendWR{Buf: v.message(n)}); err != nil {
		return nil, err
	}
	if err := v.expect(n + 1); err != nil {
		return nil, err
	}
	buf := v.buffer(n)
	for due := 2; due > 0; {
		done, err := v.wait()
		if err != nil {
			return nil, err
		}
		for i := range done {
			if done[i].Op == transport.Recv {
				buf = buf[:done[i].Len]
			}
		}
		due -= len(done)
	}
	return buf, nil
}

// echo answers exchange. Each QP has a ring of its own, and a request's ID is
// the offset of its buffer.
func (v *verbs) echo() error {
	rings := make([]byte, len(v.qps)*len(v.ring))
	for at := 0; at < len(rings); at += v.size {
		if err := v.qps[at/len(v.ring)].PostRecv(transport.RecvWR{ID: uint64(at), Buf: rings[at:][:v.size]}); err != nil {
			return err
		}
	}
	for {
		done, err := v.wait()
		if err != nil {
			return err
		}
		for i := range done {
			if c := &done[i]; c.Op == transport.Recv {
				err = c.QP.PostSend(transport.SendWR{ID: c.ID, Buf: rings[c.ID:][:c.Len]})
			} else {
				err = c.QP.PostRecv(transport.RecvWR{ID: c.ID, Buf: rings[c.ID:][:v.size]})
			}
			if err != nil {
				return err
			}
		}
	}
}

// call makes a round trip with the blocking calls.
func (v *verbs) call(qp *transport.QP, n int64) ([]byte, error) {
	if err := qp.Send(v.ctx, v.message(n)); err != nil {
		return nil, err
	}
	size, err := qp.Recv(v.ctx, v.buffer(n))
	return v.buffer(n)[:size], err
}

// answer is the other end of call.
func (v *verbs) answer(qp *transport.QP, n int64) error {
	size, err := qp.Recv(v.ctx, v.buffer(n))
	if err != nil {
		return err
	}
	return qp.Send(v.ctx, v.buffer(n)[:size])
}

func (v *verbs) echoCalls(qp *transport.QP) error {
	for n := int64(0); ; n++ {
		if err := v.answer(qp, n); err != nil {
			return err
		}
	}
}

func (v *verbs) read(n int64) ([]byte, error) {
	return v.buffer(n), v.qps[0].Read(v.ctx, v.buffer(n), v.peer.Slice(v.textOffset(n), v.size))
}

// rest makes a round trip on every connection, so that each has had buffers,
// and returns the driver that leaves them alone.
func (v *verbs) rest() (driver, error) {
	for n, qp := range v.qps {
		got, err := v.call(qp, int64(n))
		if err == nil {
			err = v.check(int64(n), got)
		}
		if err != nil {
			return nil, err
		}
	}
	return func(d time.Duration) (int64, error) {
		time.Sleep(d)
		for _, qp := range v.qps {
			if err := qp.Err(); err != nil {
				return 0, err
			}
		}
		return int64(len(v.qps)), nil
	}, nil
}

// echoOnce is the other end of rest.
func (v *verbs) echoOnce() error {
	for n, qp := range v.qps {
		if err := v.answer(qp, int64(n)); err != nil {
			return err
		}
	}
	return v.sleep()
}
