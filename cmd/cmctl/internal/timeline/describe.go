package timeline

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/internal/trace"
)

// clip keeps a word from the file from filling the screen.
func clip(s string) string { return fmt.Sprintf("%.100s", s) }

// opName turns "read_request" into "Read Request".
func opName(op string) string {
	words := strings.Split(clip(op), "_")
	for i, w := range words {
		if w != "" && w[0] >= 'a' && w[0] <= 'z' {
			words[i] = strings.ToUpper(w[:1]) + w[1:]
		}
	}
	return strings.Join(words, " ")
}

func describeProcess(p *trace.Process) string {
	text := fmt.Sprintf("%s (pid %d)", clip(p.Program), p.PID)
	if p.ClientPID != 0 {
		text += fmt.Sprintf(" for pid %d", p.ClientPID)
	}
	if p.Local != "" {
		text += " at " + clip(p.Local)
	}
	verb := " connects to "
	if p.Role == "passive" {
		verb = " is called by "
	}
	return text + verb + cmp.Or(clip(p.Remote), "a peer")
}

// A sentence is a list of remarks.
type sentence []string

func (s *sentence) addIf(ok bool, format string, args ...any) {
	if ok {
		*s = append(*s, fmt.Sprintf(format, args...))
	}
}

func (s sentence) String() string { return strings.Join(s, ", ") }

func describeError(e *trace.Error) string {
	return fmt.Sprintf("%.600s (%s)", e.Message, clip(string(e.Code)))
}

// describe returns the row's last two columns.
func (r *row) describe() (event any, detail string) {
	var s sentence
	switch r.Event {
	case trace.Step:
		event = "set-up"
		s.addIf(true, "%s took %s", clip(string(r.Step)), ui.Duration(time.Duration(r.ElapsedUs)*time.Microsecond))
	case trace.Established:
		event, s = ui.Good("established"), describeTerms(r.Terms)
	case trace.Post:
		event, s = "post", r.describeWork()
	case trace.Completion:
		event, s = "complete", r.describeWork()
	case trace.Sent:
		event, s = ui.Bold("--> sent"), r.describeMessage()
	case trace.Received:
		event, s = ui.Bold("<-- arrived"), r.describeMessage()
	case trace.Stalled:
		event, s = ui.Warn("stalled"), sentence{"a message waits for a receive to be posted"}
	case trace.Closing:
		event, s = "closing", sentence{"the program asked to close"}
	case trace.End:
		event = "end"
		s.addIf(r.By == "local", "closed by this side")
		s.addIf(r.By == "peer", "closed by the peer, or by its kernel if it died")
	case trace.FIN:
		event, s = ui.Bold("--> FIN"), sentence{"this side sends no more"}
	case trace.Closed:
		event, s = "closed", sentence{"the socket is closed"}
		s.addIf(r.Reset, "with a reset")
		s.addIf(r.Error != nil, "and the peer may lack some data")
	case trace.Dropped:
		event = ui.Warn("dropped")
		s.addIf(true, "events missing here: %d", r.Count)
	case trace.Truncated:
		event = ui.Warn("truncated")
		s.addIf(true, "%s is reached, so only the end follows", clip(r.Limit))
	default:
		event = clip(string(r.Event))
	}
	if r.Key != nil {
		s.addIf(true, "STag %#x offset %#x", r.STag, r.Offset)
	}
	if data, err := hex.DecodeString(r.Data); err == nil {
		s.addIf(len(data) > 0, "data %q", data[:min(len(data), 512)])
	}
	if r.Error == nil {
		return event, s.String()
	}
	if name, plain := event.(string); plain {
		event = ui.Bad(name)
	}
	return event, strings.TrimPrefix(s.String()+": "+describeError(r.Error), ": ")
}

func describeTerms(t *trace.Terms) (s sentence) {
	if t == nil {
		return nil
	}
	s.addIf(t.Revision != 0, "MPA revision %d", t.Revision)
	s.addIf(t.Nop != "", "nop %s", clip(t.Nop))
	s.addIf(t.CRC, "CRC")
	s.addIf(t.MarkersIn || t.MarkersOut, "markers")
	s.addIf(t.LargeSegments, "large segments")
	s.addIf(true, "IRD %d, ORD %d", t.IRD, t.ORD)
	s.addIf(t.Port != "", "on %s", clip(t.Port))
	return s
}

func (r *row) describeWork() (s sentence) {
	switch name := opName(r.Op); {
	case r.count > 1 && r.Event == trace.Post:
		s.addIf(true, "#%d to #%d %s", r.Request, r.last, name)
	case r.count > 1:
		s.addIf(true, "%d times %s", r.count, name)
	case r.Request == 0: // it came from a shared receive queue
		s.addIf(true, "%s", name)
	default:
		s.addIf(true, "#%d %s", r.Request, name)
	}
	room := ""
	if r.Event == trace.Post && r.Op == "recv" {
		room = "room for "
	}
	s.addIf(r.Bytes != nil, "%s%s", room, ui.Count(size(&r.Line), "byte"))
	s.addIf(r.ID != 0 && r.count == 1 && r.Event == trace.Post, "id %d", r.ID)
	s.addIf(r.Unsignaled, "unsignaled")
	s.addIf(r.Flushed, "flushed")
	s.addIf(r.took > 0 && !r.Flushed, "after %s", ui.Duration(r.took))
	return s
}

func (r *row) describeMessage() (s sentence) {
	s = sentence{opName(r.Op)}
	if r.ReadBytes != nil {
		s[0] += " for " + ui.Count(int64(*r.ReadBytes), "byte")
	} else if !controlMessages[r.Op] {
		s.addIf(true, "%s", ui.Count(size(&r.Line), "byte"))
	}
	s.addIf(r.Segments > 1, "%d segments", r.Segments)
	s.addIf(r.until.After(r.Time), "over %s", ui.Duration(r.until.Sub(r.Time)))
	s.addIf(r.More, "more to come")
	return s
}

// controlMessages are those whose bytes are the protocol's own.
var controlMessages = map[string]bool{"read_request": true, "atomic_request": true, "atomic_response": true, "terminate": true}
