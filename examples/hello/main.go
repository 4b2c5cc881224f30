// Hello connects to itself and sends one message.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/warpcm/warpcm/cm"
)

func main() {
	ctx := context.Background()
	m, err := cm.Open(cm.Config{})
	check(err)
	defer m.Close()

	l, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
	check(err)
	go func() { // the server
		req, err := l.Next(ctx)
		check(err)
		conn, err := req.Accept(ctx, cm.Params{})
		check(err)
		defer conn.Close()
		check(conn.Send(ctx, []byte("hello over iWARP")))
	}()

	conn, err := m.Dial(ctx, l.Addr().String(), cm.Params{})
	check(err)
	defer conn.Close()
	msg, err := conn.RecvMessage(ctx)
	check(err)
	fmt.Printf("%s\n", msg)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
