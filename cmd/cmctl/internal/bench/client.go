package bench

import (
	"context"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

const (
	// ReportEvery is the time between calls of a progress function.
	ReportEvery = 250 * time.Millisecond
	// interruptGrace is how long an interrupted run may take to finish what is
	// in flight.
	interruptGrace = 2 * time.Second
)

// A Client runs benchmarks against one server. When a run's context ends, the
// run stops early and returns what it has measured.
type Client struct {
	// Dial connects with the given private data. A nil qp means the default.
	Dial func(ctx context.Context, qp *transport.QP, privateData []byte) (*cm.Conn, error)

	// Timeout is how long the server may stay silent.
	Timeout time.Duration
}

// run connects, calls measure and disconnects.
func (c Client) run(ctx context.Context, p Plan, measure func(*session) error) (err error) {
	s, err := newSession(p, false)
	if err != nil {
		return err
	}
	defer func() { err = s.close(err) }()
	request, err := encodeRequest(p, s.local())
	if err != nil {
		return err
	}
	conn, err := c.Dial(ctx, s.qp, request)
	if err != nil {
		return err
	}
	if s.peer, err = decodeReply(conn.PrivateData()); err != nil {
		return err
	}
	go s.watch(ctx, c.Timeout, interruptGrace)
	return early(measure(s))
}
