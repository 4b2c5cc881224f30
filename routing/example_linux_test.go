package routing_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/warpcm/warpcm/routing"
)

func ExampleKernel_Route() {
	kernel, err := routing.Open()
	if err != nil {
		log.Fatal(err)
	}
	defer kernel.Close()

	route, err := kernel.Route(routing.Flow{Destination: netip.MustParseAddr("127.0.0.1"), DestinationPort: 7174})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(route.Port.Name, route.Source, route.Local)
	// Output: lo 127.0.0.1 true
}

func ExampleHardwareAddr_GID() {
	fmt.Println(routing.HardwareAddrFrom([]byte{2, 0, 0, 0, 0, 1}).GID())
	// Output: 0200:0000:0001:0000:0000:0000:0000:0000
}
