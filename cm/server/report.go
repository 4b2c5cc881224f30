package server

import (
	"context"
	"log/slog"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

var (
	kinds         = rpc.NewEnum[pb.Kind, string]("KIND_", pb.Kind_name)
	resourceNames = rpc.NewEnum[pb.Resource, string]("RESOURCE_", pb.Resource_name)
	eventTypes    = rpc.NewEnum[pb.EventType, string]("EVENT_TYPE_", pb.EventType_name)
)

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
