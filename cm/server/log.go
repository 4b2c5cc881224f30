package server

import (
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// Failures are what peers and clients can cause at will, so their lines are limited.
const (
	failureLinesPerSecond = 1
	failureLineBurst      = 20
)

type logger struct {
	*slog.Logger
	limiter    *rate.Limiter
	dropped    *atomic.Uint64 // see Config.DroppedLogLines
	suppressed atomic.Uint64  // failures since the last line
}

func newLogger(l *slog.Logger, dropped *atomic.Uint64) *logger {
	if dropped == nil {
		dropped = new(atomic.Uint64)
	}
	if l == nil {
		l = slog.New(slog.DiscardHandler)
	}
	return &logger{Logger: l, dropped: dropped, limiter: rate.NewLimiter(failureLinesPerSecond, failureLineBurst)}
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
