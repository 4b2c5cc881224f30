package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/resolver"
)

func ExampleResolver_Resolve() {
	r, err := resolver.New(resolver.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	path, err := r.Resolve(context.Background(), netip.MustParseAddr("127.0.0.1"), resolver.Query{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path.Port, path.Source, path.Origin)

	_, err = r.Resolve(context.Background(), netip.MustParseAddr("fe80::2"), resolver.Query{})
	fmt.Println(errors.Is(err, cmerr.Invalid), err)
	// Output:
	// lo 127.0.0.1 local
	// true fe80::2 is link-local and needs a zone that names the port, as in fe80::2%eth0
}

func ExampleResolver_WatchPorts() {
	r, err := resolver.New(resolver.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	ports, stop, err := r.WatchPorts(func(e resolver.PortEvent) {
		log.Printf("port %s %s, and is %s", e.Port.Name, e.Change, e.Port.State)
	})
	if err != nil {
		log.Fatal(err)
	}
	defer stop()
	fmt.Println(ports[0].Name, ports[0].State)
	// Output: lo up
}
