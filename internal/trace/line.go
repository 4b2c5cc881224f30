// Package trace writes each connection's events to a file of its own, as JSON lines,
// when WARPCM_TRACE names a directory. docs/tracing.md describes the format.
//
// A connection only appends to a bounded queue in memory. One goroutine, which runs
// while that has lines, encodes them and does all the work on files.
package trace

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// Version changes when a field changes its meaning. New events and fields do not change it.
const Version = 1

// MaxData is how much of a message a trace shows, if it shows payload at all.
const MaxData = 64

// An Event is the kind of a line.
type Event string

// The events, roughly in the order of a connection's life.
const (
	Start       Event = "start"
	Step        Event = "step"
	Established Event = "established"
	Failed      Event = "failed" // in place of Established, and of all that follows
	Post        Event = "post"
	Sent        Event = "sent"
	Received    Event = "received"
	Stalled     Event = "stalled" // a message has found no receive
	Completion  Event = "completion"
	Closing     Event = "closing"
	End         Event = "end"
	FIN         Event = "fin"
	Closed      Event = "closed"

	Dropped   Event = "dropped"   // Count lines are missing here
	Truncated Event = "truncated" // a size limit has been reached
)

// essential reports whether the event, of which a connection has only a few, is kept when others are dropped.
func (e Event) essential() bool {
	return e != Post && e != Sent && e != Received && e != Stalled && e != Completion
}

// A Line is one event. Each kind sets only some of the fields.
type Line struct {
	Time  time.Time `json:"time"`
	Event Event     `json:"event"`

	*Process
	*Terms
	Step      cmerr.Phase `json:"step,omitempty"`
	ElapsedUs int64       `json:"elapsed_us,omitempty"`

	Request   uint64  `json:"request,omitempty"` // counts the connection's posts from 1
	ID        uint64  `json:"id,omitempty"`      // the program's own
	Op        string  `json:"op,omitempty"`
	Bytes     *int    `json:"bytes,omitempty"`
	Segments  int     `json:"segments,omitempty"`
	MSN       uint32  `json:"msn,omitempty"`
	ReadBytes *uint32 `json:"read_bytes,omitempty"`
	*Key
	Data string `json:"data,omitempty"` // hex

	More       bool `json:"more,omitempty"`
	Unsignaled bool `json:"unsignaled,omitempty"`
	Flushed    bool `json:"flushed,omitempty"`
	Reset      bool `json:"reset,omitempty"`

	By    string `json:"by,omitempty"`    // who closed in order
	Count uint64 `json:"count,omitempty"` // of dropped lines
	Limit string `json:"limit,omitempty"` // the variable that sets it
	Error *Error `json:"error,omitempty"`
}

// Process says whose connection it is.
type Process struct {
	Version   int    `json:"version"`
	Program   string `json:"program"`
	PID       int    `json:"pid"`
	ClientPID int    `json:"client_pid,omitempty"` // for whom a daemon hosts it
	Role      string `json:"role"`
	Local     string `json:"local,omitempty"`
	Remote    string `json:"remote,omitempty"`
}

// Terms are what the two sides agreed.
type Terms struct {
	Revision      int    `json:"mpa_revision,omitempty"`
	Nop           string `json:"nop,omitempty"`
	CRC           bool   `json:"crc"`
	MarkersIn     bool   `json:"markers_in"`
	MarkersOut    bool   `json:"markers_out"`
	LargeSegments bool   `json:"large_segments"`
	IRD           int    `json:"ird"`
	ORD           int    `json:"ord"`
	Port          string `json:"port,omitempty"`
}

// A Key names a place in registered memory.
type Key struct {
	STag   uint32 `json:"stag"`
	Offset uint64 `json:"offset"`
}

// An Error is a failure, with the fields that cmctl gives one.
type Error struct {
	Code    cmerr.Code  `json:"code"`
	Phase   cmerr.Phase `json:"phase,omitempty"`
	Message string      `json:"message"`
}

// maxMessage lets the errors of a connection's end fit the room that is kept for them.
const maxMessage = 512

// What the project's messages have of keys and memory addresses, and of a peer's bytes.
var (
	keyInMessage     = regexp.MustCompile(`\b(at offset )\d+|\b0x[0-9a-f]{3,}\b|\b((?:STag|lkey) )0x[0-9a-f]+`)
	payloadInMessage = regexp.MustCompile(`(begins with )"(?:[^"\\]|\\.)*"?`)
)

// Describe returns err without what the trace is not to show.
func (c *Conn) Describe(err error) *Error {
	e := &Error{Code: cmerr.CodeOf(err), Message: err.Error()}
	if ours, ok := errors.AsType[*cmerr.Error](err); ok {
		e.Phase = ours.Phase
	}
	if !c.Payload {
		e.Message = payloadInMessage.ReplaceAllString(e.Message, "${1}(hidden)")
	}
	if !c.Keys {
		e.Message = keyInMessage.ReplaceAllString(e.Message, "${1}${2}(hidden)")
	}
	if len(e.Message) > maxMessage {
		e.Message = strings.ToValidUTF8(e.Message[:maxMessage], "") + "..."
	}
	return e
}
