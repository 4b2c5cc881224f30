// Importer is a program of another module. It sends a message through the
// daemon and prints the answer.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
)

func main() {
	ctx := context.Background()
	m, err := client.Open(ctx, client.Config{Socket: os.Args[1]})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := m.Dial(ctx, os.Args[2], cm.Params{})
	if err != nil {
		log.Fatal(err)
	}
	if err := conn.Send(ctx, []byte("from another module")); err != nil {
		log.Fatal(err)
	}
	msg, err := conn.RecvMessage(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", msg)
	if err := m.Close(); err != nil {
		log.Fatal(err)
	}
}
