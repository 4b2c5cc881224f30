package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/server"
)

// exampleDaemon stands in for warpcmd.
func exampleDaemon() (socket string, stop func()) {
	dir, err := os.MkdirTemp("", "warpcm")
	if err != nil {
		log.Fatal(err)
	}
	daemon, err := server.Start(server.Config{Socket: filepath.Join(dir, "warpcm.sock")})
	if err != nil {
		log.Fatal(err)
	}
	return daemon.Socket(), func() { daemon.Close(); _ = os.RemoveAll(dir) }
}

// This uses the daemon if there is one, and otherwise does without.
func ExampleOpen() {
	socket, stop := exampleDaemon()
	defer stop()

	ctx := context.Background()
	m, err := client.Open(ctx, client.Config{Socket: socket})
	if errors.Is(err, cmerr.NoDaemon) {
		m, err = cm.Open(cm.Config{})
	}
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()

	_, err = m.Dial(ctx, "127.0.0.1:1", cm.Params{})
	fmt.Println(cmerr.CodeOf(err))
	// Output: refused
}

func ExampleAdmin_Watch() {
	socket, stop := exampleDaemon()
	defer stop()

	ctx := context.Background()
	admin, err := client.OpenAdmin(ctx, client.Config{Socket: socket})
	if err != nil {
		log.Fatal(err)
	}
	defer admin.Close()
	watcher, err := admin.Watch(ctx)
	if err != nil {
		log.Fatal(err)
	}

	m, err := client.Open(ctx, client.Config{Socket: socket})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}); err != nil {
		log.Fatal(err)
	}
	m.Close()

	for range 2 {
		event, err := watcher.Next()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(event.Type, event.Connection.Local.Addr())
	}
	// Output:
	// listening 127.0.0.1
	// listener_closed 127.0.0.1
}
