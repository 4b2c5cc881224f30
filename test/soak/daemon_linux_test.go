//go:build soak

package soak

import (
	"context"
	"slices"
	"sync"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/server"
)

// runDaemon serves on the socket args[0] as warpcmd does, and audits its own
// events.
func runDaemon(args []string) error {
	s, err := server.Start(server.Config{Socket: args[0]})
	if err != nil {
		return err
	}
	defer s.Close()
	admin, err := client.OpenAdmin(context.Background(), client.Config{Socket: args[0]})
	if err != nil {
		return err
	}
	watcher, err := admin.Watch(context.Background())
	if err != nil {
		return err
	}
	a := audit{open: map[uint64]bool{}}
	go a.follow(watcher)

	return obey(nil, func() int {
		var held []client.Connection
		if err := timed("Connections", patience, func(ctx context.Context) (err error) {
			held, err = admin.Connections(ctx)
			return err
		}); err != nil {
			violated("listing connections: %v", err)
		}
		held = slices.DeleteFunc(held, func(c client.Connection) bool { return c.Kind == client.KindListener })
		a.mu.Lock()
		defer a.mu.Unlock()
		return max(len(held), len(a.open))
	})
}

// An audit checks that each request and connection gets one final event. One
// that gets none stays open, and so keeps the daemon from its baseline.
type audit struct {
	mu     sync.Mutex // guards open
	open   map[uint64]bool
	recent [1024]uint64 // the IDs in the latest final events
}

func (a *audit) follow(w *client.Watcher) {
	for finals := 0; ; {
		e, err := w.Next()
		if err != nil {
			violated("watching events: %v", err)
		}
		id := e.Connection.ID
		if id != 0 && slices.Contains(a.recent[:], id) {
			violated("event %+v follows that connection's final one", e)
		}
		a.mu.Lock()
		switch e.Type {
		case client.EventRequest, client.EventEstablished:
			a.open[id] = true
		case client.EventDisconnected, client.EventFailed:
			delete(a.open, id)
			a.recent[finals%len(a.recent)] = id
			finals++
			count(countEvents, 1)
		case client.EventMissed:
			violated("a prompt watcher missed %d events", e.Missed)
		}
		a.mu.Unlock()
	}
}
