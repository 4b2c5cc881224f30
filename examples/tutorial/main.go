// Tutorial runs one step of docs/tutorial.md: its server and its client, in
// one process and over loopback.
//
//	tutorial [-daemon] STEP
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
)

var steps = map[string]struct {
	server func(ctx context.Context, l *cm.Listener)
	client func(ctx context.Context, m *cm.Manager, addr string)
}{
	"reject": {rejectServer, rejectClient},
	"write":  {writeServer, writeClient},
	"read":   {readServer, readClient},
	"post":   {readServer, postClient},
	"denied": {readServer, deniedClient},
}

func main() {
	log.SetFlags(0)
	daemon := flag.Bool("daemon", false, "set up connections through warpcmd")
	flag.Parse()
	step, ok := steps[flag.Arg(0)]
	if !ok || flag.NArg() != 1 {
		check(fmt.Errorf("usage: tutorial [-daemon] STEP, where STEP is one of %v", slices.Sorted(maps.Keys(steps))))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	m, err := open(ctx, *daemon)
	check(err)
	defer m.Close()
	l, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
	check(err)

	var wg sync.WaitGroup
	wg.Go(func() { step.server(ctx, l) })
	step.client(ctx, m, l.Addr().String())
	wg.Wait()
}

func open(ctx context.Context, daemon bool) (*cm.Manager, error) {
	if daemon {
		return client.Open(ctx, client.Config{})
	}
	return cm.Open(cm.Config{})
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
