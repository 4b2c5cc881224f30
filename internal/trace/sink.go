package trace

import (
	"log/slog"
	"sync"
	"time"
)

const (
	// maxBacklog is how many lines, of some 300 bytes each, may wait for the disk. Essential
	// ones may take as many places again.
	maxBacklog = 1 << 16

	// These bound the waits for the disk. They count from the start of a write that is
	// under way, so a disk that hangs is waited for only once.
	syncTimeout  = 2 * time.Second
	flushTimeout = 5 * time.Second

	// A process's first lines are written at once, in case it is a short one. After
	// eagerLines, the writer pauses between small batches, or it would take a whole core.
	eagerLines = 4096
	pause      = time.Millisecond
)

// A sink is the queue between a process's connections and its directory of traces.
type sink struct {
	settings  Settings
	directory directory // only the writer uses it

	mu       sync.Mutex // guards the fields below, and those of each Conn
	queue    []entry
	losers   []*Conn // that have dropped lines for want of room in the queue
	untraced int     // connections that found no room at all
	backlog  int     // lines in the queue, or with the writer
	written  uint64  // lines that the writer is done with
	writing  bool    // the writer runs

	busySince time.Time     // when the writer began its latest work on a file
	progress  chan struct{} // closed when written grows; nil while nobody waits
}

// An entry is a line that follows so many dropped ones.
type entry struct {
	conn   *Conn
	missed uint64
	line   Line // without an Event if there is only the count
}

func newSink(settings Settings) *sink {
	s := &sink{settings: settings}
	s.directory = directory{Settings: settings, append: appendToFile}
	return s
}

// newConn returns nil for a nil sink.
func (s *sink) newConn() *Conn {
	if s == nil {
		return nil
	}
	return &Conn{Keys: s.settings.Keys, Payload: s.settings.Payload, sink: s, made: time.Now()}
}

// push queues e. The caller holds the lock.
func (s *sink) push(e entry) {
	s.queue = append(s.queue, e)
	if s.backlog++; !s.writing {
		s.writing, s.busySince = true, time.Now()
		go s.write()
	}
}

// write runs until the queue is empty.
func (s *sink) write() {
	var batch []entry
	for {
		var rest bool
		if batch, rest = s.exchange(batch); len(batch) == 0 {
			return
		}
		s.writeBatch(batch)
		if rest {
			time.Sleep(pause)
		}
	}
}

// exchange takes back a batch that is done and returns the next, and whether to pause after that.
func (s *sink) exchange(done []entry) (batch []entry, rest bool) {
	clear(done)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog -= len(done)
	if s.written += uint64(len(done)); s.progress != nil && len(done) > 0 {
		close(s.progress)
		s.progress = nil
	}
	for _, c := range s.losers { // which may have nothing more to say
		if c.listed = false; c.missed > 0 {
			s.push(entry{conn: c, missed: c.missed, line: Line{Time: c.now()}})
			c.missed = 0
		}
	}
	if n := s.untraced; n > 0 {
		go slog.Warn("connections were not traced, because the disk is too slow", "connections", n)
	}
	batch, s.queue, s.losers, s.untraced = s.queue, done[:0], nil, 0
	if s.writing = len(batch) > 0; !s.writing {
		s.queue = nil
	}
	return batch, s.written > eagerLines && len(batch) < eagerLines && s.progress == nil
}

// writeBatch writes each connection's lines with one call.
func (s *sink) writeBatch(batch []entry) {
	var touched []*Conn
	for i := range batch {
		e := &batch[i]
		if !e.conn.file.touched {
			e.conn.file.touched, touched = true, append(touched, e.conn)
		}
		s.directory.add(&e.conn.file, e.missed, &e.line)
	}
	for _, c := range touched {
		s.mu.Lock()
		if s.busySince = time.Now(); c.file.state != waiting {
			c.state = c.file.state
		}
		s.mu.Unlock()
		c.file.touched = false
		s.directory.write(&c.file)
	}
}

// sync waits until what is queued now has been written, or for limit.
func (s *sink) sync(limit time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog == 0 {
		return
	}
	timeout := time.After(time.Until(s.busySince.Add(limit)))
	for goal := s.written + uint64(s.backlog); s.written < goal; {
		if s.progress == nil {
			s.progress = make(chan struct{})
		}
		progress := s.progress
		s.mu.Unlock()
		select {
		case <-progress:
		case <-timeout:
			goal = 0
		}
		s.mu.Lock()
	}
}
