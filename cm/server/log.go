package server

import (
	"context"
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// Failures are what peers and clients can cause at will, so their lines are limited.
const (
	failureLinesPerSecond = 1
	failureLineBurst      = 20
)

var (
	kinds      = rpc.NewEnum[pb.Kind, string]("KIND_", pb.Kind_name)
	eventTypes = rpc.NewEnum[pb.EventType, string]("EVENT_TYPE_", pb.EventType_name)
)

type logger struct {
	*slog.Logger
	limiter    *rate.Limiter
	suppressed atomic.Uint64 // failures since the last line
}

func newLogger(l *slog.Logger) *logger {
	if l == nil {
		l = slog.New(slog.DiscardHandler)
	}
	return &logger{Logger: l, limiter: rate.NewLimiter(failureLinesPerSecond, failureLineBurst)}
}

// failure logs err unless too many were logged of late. The next line that is
// written says how many were not.
func (l *logger) failure(msg string, err error, attrs ...any) {
	if !l.limiter.Allow() {
		l.suppressed.Add(1)
		return
	}
	e := rpc.AsError(err)
	attrs = append(attrs, "code", string(e.Code), "phase", string(e.Phase), "error", e.Message)
	l.Warn(msg, l.withSuppressed(attrs)...)
}

// withSuppressed adds the count of unlogged failures to a line, and resets it.
func (l *logger) withSuppressed(attrs []any) []any {
	if n := l.suppressed.Swap(0); n > 0 {
		return append(attrs, "suppressed", n)
	}
	return attrs
}

// report gives an event to the watchers, the metrics and the log. err is nil
// unless it is a failure.
func (s *Server) report(event pb.EventType, r record, err error) {
	if event == pb.EventType_EVENT_TYPE_UNSPECIFIED {
		return
	}
	s.events.publishAbout(event, &r, err)
	s.metrics.observe(event, &r, err)

	if err == nil && !s.log.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	attrs := []any{"id", r.id, "kind", kinds.Name(r.kind), "uid", r.owner.uid, "pid", r.owner.pid,
		"local", rpc.AddrPort(r.local), "remote", rpc.AddrPort(r.remote)}
	if err != nil {
		s.log.failure(eventTypes.Name(event), err, attrs...)
	} else {
		s.log.Debug(eventTypes.Name(event), attrs...)
	}
}

// noteRefusal counts and logs a call's error, if it is the daemon's own policy
// that caused it.
func (s *Server) noteRefusal(c *caller, method string, err error) {
	if code := cmerr.CodeOf(err); code == cmerr.Permission || code == cmerr.Limit {
		s.metrics.refusals.WithLabelValues(string(code)).Inc()
		s.log.failure("refused", err, "method", method, "uid", c.uid, "pid", c.pid)
	}
}
