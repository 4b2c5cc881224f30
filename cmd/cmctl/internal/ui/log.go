package ui

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// Logger returns a logger that prints each warning or error as one line on
// stderr, after the program's name.
func (p *Printer) Logger(program string) *slog.Logger {
	return slog.New(noteHandler{printer: p, program: program})
}

type noteHandler struct {
	printer *Printer
	program string
	attrs   []slog.Attr
}

func (noteHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (h noteHandler) Handle(_ context.Context, r slog.Record) error {
	var details []string
	r.AddAttrs(h.attrs...)
	for attr := range r.Attrs {
		details = append(details, fmt.Sprintf("%s: %v", attr.Key, attr.Value))
	}
	if len(details) > 0 {
		r.Message += " (" + strings.Join(details, "; ") + ")"
	}
	h.printer.Notef("%s %s", Warn(h.program+":"), r.Message)
	return nil
}

func (h noteHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h noteHandler) WithGroup(string) slog.Handler { return h }
