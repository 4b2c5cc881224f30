package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestWatchOutlivesARestart(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	socket := filepath.Join(labtest.TempDir(t), "warpcm.sock")
	start := func() *labtest.Process {
		p := a.Start(labtest.RoleCommand("daemon", socket))
		p.Await("ready")
		return p
	}
	first := start()
	a.global = []string{"--socket", socket}
	watch := a.start("watch")
	watch.Await("watching")
	first.Kill()
	watch.Await("daemon_lost")
	second := start()
	watch.Await("daemon_back")
	a.serve("listen :7174")
	watch.Await(`"listening"`)
	second.Kill()
	watch.Await("(?s)daemon_lost.*daemon_lost")

	var events []string
	for _, o := range watch.interrupt().objects(exitOK) {
		if _, aboutPort := o["port_info"]; !aboutPort {
			events = append(events, fmt.Sprint(o["event"]))
		}
	}
	if want := []string{"daemon_lost", "daemon_back", "listening", "daemon_lost"}; !slices.Equal(events, want) {
		t.Errorf("got %v, want %v", events, want)
	}
}
