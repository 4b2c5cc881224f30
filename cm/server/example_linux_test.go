package server_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/server"
)

// A program, or its tests, can run a daemon of its own.
func ExampleStart() {
	dir, err := os.MkdirTemp("", "warpcm")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	daemon, err := server.Start(server.Config{
		Socket: filepath.Join(dir, "warpcm.sock"),
		Limits: server.Limits{Listeners: 10},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer daemon.Close()

	ctx := context.Background()
	admin, err := client.OpenAdmin(ctx, client.Config{Socket: daemon.Socket()})
	if err != nil {
		log.Fatal(err)
	}
	defer admin.Close()
	status, err := admin.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", status.Quotas[1])
	// Output: {Resource:listeners Flag:--max-listeners Limit:10 Used:0}
}
