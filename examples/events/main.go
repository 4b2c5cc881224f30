// Events is an echo server and its client, written on event channels as a C
// program would be on librdmacm. The server is one goroutine, whose select
// takes the place of poll(2) on the two descriptors.
//
//	events server HOST:PORT
//	events client HOST:PORT MESSAGE...
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

const (
	greeting   = "echo/1" // the private data of a request
	maxMessage = 4096
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal("events: ", err)
	}
}

func run(args []string) error {
	passive := len(args) == 2 && args[0] == "server"
	if !passive && (len(args) < 3 || args[0] != "client") {
		return errors.New("usage: events server HOST:PORT | client HOST:PORT MESSAGE [MESSAGE...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	host, port, err := net.SplitHostPort(args[1])
	if err != nil {
		return err
	}
	res, err := rdmacm.GetAddrInfo(ctx, host, port, rdmacm.Hints{Passive: passive})
	if err != nil {
		return err
	}

	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	ch := rdmacm.CreateEventChannel()
	defer ch.Destroy()
	id, err := rdmacm.CreateID(m, ch, nil)
	if err != nil {
		return err
	}
	defer id.Destroy()
	if passive {
		return server(ctx, id, res[0].Src)
	}
	return client(ctx, id, res[0].Dst, args[2:])
}
