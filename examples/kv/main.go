// Kv is a key-value store whose GETs are RDMA Reads, so they run none of the
// server's code. PUTs are messages. The server has one CQ for all its clients,
// and a client has one for all its servers.
//
//	kv serve ADDR
//	kv put ADDR[,ADDR...] KEY VALUE
//	kv get ADDR[,ADDR...] KEY...
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/cm"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal("kv: ", err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()

	switch {
	case len(args) == 2 && args[0] == "serve":
		l, err := m.Listen(ctx, args[1], cm.ListenConfig{})
		if err != nil {
			return err
		}
		fmt.Println("listening on", l.Addr())
		if err := serve(ctx, l); ctx.Err() == nil {
			return err
		}
		return nil
	case len(args) == 4 && args[0] == "put", len(args) >= 3 && args[0] == "get":
		return ask(ctx, m, args[0], strings.Split(args[1], ","), args[2:])
	}
	return errors.New("usage: kv serve ADDR | put ADDR[,ADDR...] KEY VALUE | get ADDR[,ADDR...] KEY [KEY...]")
}

func ask(ctx context.Context, m *cm.Manager, verb string, servers, args []string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	c, err := dial(ctx, m, servers)
	if err != nil {
		return err
	}
	defer c.close()
	if verb == "put" {
		return c.put(ctx, args[0], args[1])
	}
	found, err := c.get(ctx, args...)
	if err != nil {
		return err
	}
	for _, key := range args {
		if value, ok := found[key]; ok {
			fmt.Printf("%q = %q\n", key, value)
		} else {
			fmt.Printf("%q is not set\n", key)
		}
	}
	return nil
}
