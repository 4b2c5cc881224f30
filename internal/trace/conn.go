package trace

import (
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// maxEarly bounds the lines that a queue pair holds until it is connected.
const maxEarly = 4096

// A Conn is the trace of one connection. It has no file until Begin or Fail, and needs
// no closing. Its methods are safe for concurrent use, and only Sync waits.
type Conn struct {
	Keys, Payload bool // whether lines may have those

	sink *sink
	made time.Time

	// The sink's lock guards these.
	state  state
	setUp  SetUp
	early  []Line // from before Begin
	missed uint64 // lines that were dropped since the last one queued
	listed bool   // in the sink's list of those that have missed some

	file file // only the sink's writer uses it
}

type state uint8

const (
	waiting state = iota // for Begin
	running
	full // a size limit has been reached
	off  // it has no file, or that cannot be written
)

// On reports whether the environment asks for traces.
func On() bool { return current() != nil }

// New returns a connection's trace, or nil if the environment asks for none.
func New() *Conn { return current().newConn() }

// A SetUp is what is known of how a connection was made, or was not.
type SetUp struct {
	Began         time.Time // or zero
	ClientPID     int
	Passive       bool
	Local, Remote netip.AddrPort
	Name          string // the address as it was given, in place of Remote
	Steps         []TimedStep
	Revision      int
	Nop, Port     string
	PrivateData   []byte // the peer's
}

// A TimedStep is one step of a set-up.
type TimedStep struct {
	Phase cmerr.Phase
	Took  time.Duration
}

// SetUp supplies what Begin is to write about the set-up.
func (c *Conn) SetUp(s SetUp) {
	c.sink.mu.Lock()
	defer c.sink.mu.Unlock()
	c.setUp = s
}

// Begin starts the file of a connection that is established.
func (c *Conn) Begin(passive bool, remote netip.AddrPort, terms Terms) {
	c.sink.mu.Lock()
	defer c.sink.mu.Unlock()
	s := &c.setUp
	s.Passive, s.Remote = passive, remote
	terms.Revision, terms.Nop, terms.Port = s.Revision, s.Nop, s.Port
	c.begin(Line{Event: Established, Terms: &terms})
}

// Fail writes the whole trace of a set-up that has failed. It does not wait.
func (c *Conn) Fail(s SetUp, err error) {
	outcome := Line{Event: Failed, Error: c.Describe(err)}
	c.sink.mu.Lock()
	defer c.sink.mu.Unlock()
	c.setUp = s
	c.begin(outcome)
}

// begin queues the set-up, with the work that was posted meanwhile. The caller holds the lock.
func (c *Conn) begin(outcome Line) {
	s, lines, missed := c.setUp, c.early, c.missed
	c.setUp, c.early, c.missed, c.state = SetUp{}, nil, 0, running
	if c.sink.backlog >= maxBacklog+maxBacklog/2 { // the rest is for those that have begun
		c.state = off
		c.sink.untraced++
		return
	}
	if outcome.Time = c.now(); c.Payload {
		outcome.Data = hex.EncodeToString(s.PrivateData)
	}
	// Only the steps' lengths are measured, so they are laid end to end.
	start := outcome.Time
	for _, step := range slices.Backward(s.Steps) {
		if step.Took > 0 {
			lines = append(lines, Line{Time: start, Event: Step, Step: step.Phase, ElapsedUs: (step.Took + time.Microsecond - 1).Microseconds()})
			start = start.Add(-step.Took)
		}
	}
	slices.SortStableFunc(lines, func(a, b Line) int { return a.Time.Compare(b.Time) })
	if !s.Began.IsZero() && c.at(s.Began).Before(start) {
		start = c.at(s.Began)
	}
	if len(lines) > 0 && lines[0].Time.Before(start) {
		start = lines[0].Time
	}
	c.enqueue(Line{Time: start, Event: Start, Process: s.process()})
	for _, l := range lines {
		c.enqueue(l)
	}
	c.missed += missed
	c.enqueue(outcome)
}

func (s *SetUp) process() *Process {
	const longest = 300
	p := &Process{Version: Version, Program: programName(), PID: os.Getpid(), ClientPID: s.ClientPID, Role: "active", Remote: s.Name[:min(len(s.Name), longest)]}
	if s.Passive {
		p.Role = "passive"
	}
	if s.Local.IsValid() {
		p.Local = s.Local.String()
	}
	if s.Remote.IsValid() {
		p.Remote = s.Remote.String()
	}
	return p
}

// at returns t by the monotonic clock, so that setting the date leaves a trace in order.
func (c *Conn) at(t time.Time) time.Time { return c.made.Add(t.Sub(c.made)).UTC() }

func (c *Conn) now() time.Time { return c.made.Add(time.Since(c.made)).UTC() }

// Add records an event that is happening now, or counts it as dropped.
func (c *Conn) Add(l Line) {
	l.Time = c.now()
	c.sink.mu.Lock()
	defer c.sink.mu.Unlock()
	switch {
	case c.state != waiting:
		c.enqueue(l)
	case len(c.early) < maxEarly:
		c.early = append(c.early, l)
	default:
		c.missed++
	}
}

// enqueue passes l to the writer. The caller holds the lock.
func (c *Conn) enqueue(l Line) {
	s, essential := c.sink, l.Event.essential()
	switch {
	case c.state == off:
	case c.state == full && !essential:
		c.missed++
	case s.backlog >= maxBacklog && !essential, s.backlog >= 2*maxBacklog:
		if c.missed++; !c.listed {
			c.listed, s.losers = true, append(s.losers, c)
		}
	default:
		s.push(entry{conn: c, missed: c.missed, line: l})
		c.missed = 0
	}
}

// Sync waits until the lines so far are in their files, for a program that may be about to exit.
func (c *Conn) Sync() { c.sink.sync(syncTimeout) }

// Flush is [Conn.Sync] for the end of a manager or a daemon, and has more patience.
func Flush() {
	if s := chosen.Load(); s != nil {
		s.sync(flushTimeout)
	}
}
