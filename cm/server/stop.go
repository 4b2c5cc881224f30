package server

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/internal/trace"
)

const (
	// defaultStopTimeout bounds a Shutdown whose context has no deadline.
	defaultStopTimeout = 30 * time.Second
	// drainTimeout is how long clients have to read what is left in gRPC's buffers,
	// if that holds no message of a peer's.
	drainTimeout = 500 * time.Millisecond
)

var errStopping = cmerr.New(cmerr.NoDaemon, cmerr.PhaseDaemon, "the daemon is stopping")

// Shutdown stops the daemon gracefully. It removes the socket, closes the
// listeners, rejects the unanswered requests and fails the set-ups. Handed-off
// connections carry on.
//
// A hosted connection finishes its operations in flight, closes in order, and
// delivers messages until its peer has closed too. One with further operations
// is reset instead, once the peer has what was sent. When ctx ends, or after 30
// seconds if it has no deadline, those that are left are reset.
//
// The error says how many hosted connections were reset or may have lost data,
// apart from those whose clients left. Like [Server.Close], Shutdown returns
// only when every socket is closed.
func (s *Server) Shutdown(ctx context.Context) error {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(defaultStopTimeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	s.stopDeadline.Store(&deadline)
	s.stopTakingWork()
	s.table.awaitEmpty(ctx)
	err := s.stopError(ctx)

	s.endCalls(errStopping)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.grpc.GracefulStop()
	}()
	err = cmp.Or(err, s.stopOutcome.awaitReaders(ctx))
	select {
	case <-stopped:
	case <-ctx.Done():
	case <-time.After(drainTimeout):
	}
	return cmp.Or(err, s.close())
}

// Close stops the daemon at once and resets its hosted connections, which is no
// error. Handed-off connections carry on. It may be called more than once, and
// during Shutdown.
//
// It returns when every socket is closed. That takes a few seconds at most, and
// only if a responder has not answered since the nop: Linux does not survive an
// earlier close. The process must not exit before then.
func (s *Server) Close() error { return s.close() }

func (s *Server) stopTakingWork() {
	_ = s.closeSocket() // close reports its result
	s.gate.shut()
	s.health.Shutdown()
	s.beginStop(errStopping)
}

func (s *Server) stopTimeLeft() time.Duration {
	if deadline := s.stopDeadline.Load(); deadline != nil {
		return time.Until(*deadline)
	}
	return 0
}

// stopError tells how the hosted connections have fared, once they have ended
// or ctx has.
func (s *Server) stopError(ctx context.Context) error {
	// A connection is counted as failed before it leaves the table, so in this
	// order none is missed.
	left := s.table.count()[pb.Kind_KIND_HOSTED]
	failed := s.stopOutcome.err()
	if left == 0 || ctx.Err() == nil {
		return failed
	}
	err := cmerr.Wrap(ctx.Err(), cmerr.PhaseDaemon, "%d hosted connections had not closed in order and were reset", left)
	if failed != nil {
		err.Message += "; before that, " + failed.Error()
	}
	return err
}

func (s *Server) release() error {
	s.closed.Store(true)
	s.table.stopReporting()
	err := s.closeSocket()
	s.gate.shut()
	s.grpc.Stop() // waits for the calls, and each hosted one for its socket
	s.beginStop(errStopping)
	s.endCalls(errStopping)
	s.serving.Wait()
	s.metrics.endpoint.close()
	s.memory.close()
	s.backend.Close()
	trace.Flush()
	s.log.Info("stopped", s.log.withSuppressed(nil)...)
	return err
}

// A stopOutcome tells how the hosted connections have ended during a stop.
type stopOutcome struct {
	mu    sync.Mutex // guards the fields below
	count int
	first error

	readers []*caller // who may have yet to read messages of a call that has ended
}

func (f *stopOutcome) addReader(c *caller) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readers = append(f.readers, c)
}

// awaitReaders waits until gRPC has passed on those messages. It shows that only by
// closing a client's connection, once a graceful stop has nothing left for it.
func (f *stopOutcome) awaitReaders(ctx context.Context) error {
	f.mu.Lock()
	readers := f.readers
	f.mu.Unlock()
	for _, c := range readers {
		select {
		case <-c.connected.Done():
		case <-ctx.Done():
			return cmerr.Wrap(ctx.Err(), cmerr.PhaseDaemon, "process %d had not read the last messages of a hosted connection", c.pid)
		}
	}
	return nil
}

func (f *stopOutcome) add(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count++
	f.first = cmp.Or(f.first, err)
}

func (f *stopOutcome) err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.first == nil {
		return nil
	}
	return cmerr.Wrap(f.first, cmerr.PhaseDaemon, "%d hosted connections were reset or may have lost data; the first", f.count)
}
