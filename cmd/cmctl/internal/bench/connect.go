package bench

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// failuresInARow ends a run whose server is evidently gone, and which could
// otherwise wait out the timeout for each of its remaining connections.
const failuresInARow = 10

// Connections is the result of a run of connections.
type Connections struct {
	Count, Failed int // Count includes Failed
	Elapsed       time.Duration
	Total         Histogram // from the dial to the server's close

	steps map[cmerr.Phase]*Histogram
}

// Rate returns the successful connections a second.
func (r *Connections) Rate() float64 { return float64(r.Count-r.Failed) / max(r.Elapsed, 1).Seconds() }

// Steps yields the times of each step that any connection took, in order.
func (r *Connections) Steps() iter.Seq2[cmerr.Phase, *Histogram] {
	return func(yield func(cmerr.Phase, *Histogram) bool) {
		for _, step := range []cmerr.Phase{
			cmerr.PhaseName, cmerr.PhaseRoute, cmerr.PhaseNeighbor, cmerr.PhaseBind,
			cmerr.PhaseTCP, cmerr.PhaseHandshake, cmerr.PhaseNop, cmerr.PhaseDaemon,
		} {
			if h := r.steps[step]; h != nil && !yield(step, h) {
				return
			}
		}
	}
}

func (r *Connections) add(steps cm.Steps, total time.Duration) {
	r.Total.Add(total)
	for step, d := range steps.All() {
		if r.steps[step] == nil {
			r.steps[step] = new(Histogram)
		}
		r.steps[step].Add(d)
	}
}

// Connect makes count connections, parallel of them at once. The server closes
// each, so that TIME_WAIT does not use up this side's ports. If any fails, the
// error is the first failure, and the result is nil unless some succeeded.
func (c Client) Connect(ctx context.Context, count, parallel int, progress func(done int, rate float64)) (*Connections, error) {
	request, err := encodeRequest(Plan{Kind: Connect}, transport.Remote{})
	if err != nil {
		return nil, err
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var (
		started atomic.Int64
		workers sync.WaitGroup
		start   = time.Now()

		mu      sync.Mutex // guards the variables below
		r       = &Connections{steps: map[cmerr.Phase]*Histogram{}}
		first   error
		running int // failures since the last success
		report  = ReportEvery
	)
	record := func(steps cm.Steps, total time.Duration, err error) {
		mu.Lock()
		defer mu.Unlock()
		r.Count++
		r.Elapsed = time.Since(start)
		if err == nil {
			running = 0
			r.add(steps, total)
		} else {
			if r.Failed++; first == nil {
				first = err
			}
			if running++; running >= failuresInARow || r.Failed == r.Count {
				giveUp()
			}
		}
		if r.Elapsed >= report {
			progress(r.Count, r.Rate())
			report = r.Elapsed + ReportEvery
		}
	}
	for range min(parallel, count) {
		workers.Go(func() {
			for ctx.Err() == nil && started.Add(1) <= int64(count) {
				began := time.Now()
				if steps, err := c.connectOnce(ctx, request); !errors.Is(err, cmerr.Canceled) {
					record(steps, time.Since(began), err)
				}
			}
		})
	}
	workers.Wait()
	switch {
	case r.Count == 0:
		return nil, cmerr.New(cmerr.Canceled, cmerr.PhaseTCP, "interrupted before the first connection was made")
	case r.Failed == r.Count:
		return nil, first
	case r.Failed > 0:
		return r, cmerr.Wrap(first, cmerr.PhaseData, "%d of %d connections failed; the first", r.Failed, r.Count)
	}
	return r, nil
}

func (c Client) connectOnce(ctx context.Context, request []byte) (cm.Steps, error) {
	conn, err := c.Dial(ctx, nil, request)
	if err != nil {
		return cm.Steps{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	defer func() {
		_ = conn.QP().Shutdown(ctx) // so that a silent server gets no more time
		_ = conn.Close()            // nothing was sent, so nothing can be lost
	}()
	if _, err := decodeReply(conn.PrivateData()); err != nil {
		return cm.Steps{}, err
	}
	switch _, err := conn.RecvMessage(ctx); {
	case errors.Is(err, io.EOF):
		return conn.Info().Steps, nil
	case err == nil:
		return cm.Steps{}, cmerr.New(cmerr.Protocol, cmerr.PhaseData, "the server sent a message instead of disconnecting")
	default:
		return cm.Steps{}, cmerr.Wrap(err, cmerr.PhaseData, "waiting for the server to disconnect")
	}
}
