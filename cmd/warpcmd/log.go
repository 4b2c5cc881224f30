package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/grpclog"
)

const (
	// maxQueuedLog is how many bytes may wait behind those that are being written.
	maxQueuedLog = 256 << 10
	// logFlushTimeout is how long an exit waits for the log's reader.
	logFlushTimeout = 2 * time.Second
)

// A logQueue stands between the daemon and its log, so that a reader that stops
// holds up nothing. It drops the lines that do not fit, and says so in their place.
type logQueue struct {
	out     io.Writer
	format  func(io.Writer) *slog.Logger // for the line about dropped ones
	dropped atomic.Uint64                // in all
	done    chan struct{}                // closed when the writer has ended

	mu     sync.Mutex // guards the fields below
	wake   sync.Cond
	queued []byte
	missed uint64 // lines that were dropped after those in queued
	closed bool
}

func newLogQueue(out io.Writer, format func(io.Writer) *slog.Logger) *logQueue {
	q := &logQueue{out: out, format: format, done: make(chan struct{})}
	q.wake.L = &q.mu
	go q.drain()
	return q
}

// Write takes one line, and neither waits nor fails.
func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.missed > 0 || len(q.queued)+len(line) > maxQueuedLog {
		q.missed++
		q.dropped.Add(1)
	} else {
		q.queued = append(q.queued, line...)
	}
	q.wake.Signal()
	return len(line), nil
}

// take waits for lines, and says how many were dropped after them.
func (q *logQueue) take() (lines []byte, missed uint64, last bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queued) == 0 && q.missed == 0 && !q.closed {
		q.wake.Wait()
	}
	lines, missed = q.queued, q.missed
	q.queued, q.missed = nil, 0
	return lines, missed, q.closed
}

func (q *logQueue) drain() {
	defer close(q.done)
	var untold uint64 // dropped lines that the log has yet to mention
	tell := func() {
		if untold > 0 && q.writeNotice(untold) == nil {
			untold = 0
		}
	}
	for {
		lines, missed, last := q.take()
		for line := range bytes.Lines(lines) { // one write each, which a shared pipe keeps whole
			tell()
			if _, err := q.out.Write(line); err != nil { // as on a full disk
				untold++
				q.dropped.Add(1)
			}
		}
		untold += missed
		if tell(); last {
			return
		}
	}
}

// writeNotice writes its line at any --log-level.
func (q *logQueue) writeNotice(dropped uint64) error {
	r := slog.NewRecord(time.Now(), slog.LevelWarn, "log lines were dropped because they could not be written in time", 0)
	r.Add("dropped", dropped)
	return q.format(q.out).Handler().Handle(context.Background(), r)
}

// close writes what is queued, unless that takes too long.
func (q *logQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.wake.Signal()
	q.mu.Unlock()
	select {
	case <-q.done:
	case <-time.After(logFlushTimeout):
	}
}

// routeGRPCLog keeps gRPC from writing its errors straight to standard error,
// unless its own log has been asked for.
func routeGRPCLog() {
	if os.Getenv("GRPC_GO_LOG_SEVERITY_LEVEL") == "" {
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, grpcErrors{}))
	}
}

type grpcErrors struct{}

func (grpcErrors) Write(line []byte) (int, error) {
	slog.Error("gRPC failed", "error", strings.TrimSpace(string(line)))
	return len(line), nil
}
