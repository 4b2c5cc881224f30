// Mesh is one rank of an MPI-style job. Ranks connect only when they first have
// something to say, any rank may speak first, and two may dial each other at
// once. Each has one CQ and one SRQ for all its peers, and learns from that CQ
// when a peer dies.
//
//	mesh RANK ADDR0 ADDR1...
//
// Each line of input, such as "2 hello", is a rank and a message for it. At the
// end of its input the rank delivers what is queued and leaves.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal("mesh: ", err)
	}
}

func run(args []string) error {
	if len(args) < 3 {
		return errors.New("usage: mesh RANK ADDR0 ADDR1 [ADDR2...]")
	}
	addrs := args[1:]
	rank, err := strconv.Atoi(args[0])
	if err != nil || rank < 0 || rank >= len(addrs) {
		return fmt.Errorf("the rank must be from 0 to %d, not %q", len(addrs)-1, args[0])
	}
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	w, err := newMesh(m, rank, addrs)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	l, err := m.Listen(ctx, addrs[rank], cm.ListenConfig{})
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr())

	over := make(chan error, 3)
	go func() { over <- w.serve(ctx, l) }()
	go func() { over <- report(ctx, w) }()
	go func() {
		err := sendLines(ctx, w, os.Stdin)
		w.leave(ctx)
		if err != nil {
			over <- err
		}
		w.cq.Close() // report prints what is left, and ends
	}()
	return <-over
}

func sendLines(ctx context.Context, w *mesh, in io.Reader) error {
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		to, text, _ := strings.Cut(lines.Text(), " ")
		rank, err := strconv.Atoi(to)
		if err != nil {
			log.Printf("%q does not start with a rank", lines.Text())
		} else if err := w.send(ctx, rank, text); err != nil {
			log.Print(err)
		}
	}
	return lines.Err()
}

// report prints the news until the CQ is closed.
func report(ctx context.Context, w *mesh) error {
	for {
		n, err := w.next(ctx)
		switch {
		case errors.Is(err, cmerr.Closed):
			return nil
		case err != nil:
			return err
		case n.text != "":
			fmt.Printf("rank %d says %q\n", n.rank, n.text)
		case n.died == nil:
			fmt.Printf("rank %d left\n", n.rank)
		case errors.Is(n.died, io.EOF):
			fmt.Printf("rank %d died: its connection closed without a goodbye\n", n.rank)
		case !errors.Is(n.died, cmerr.Closed): // that would be this rank leaving
			fmt.Printf("rank %d died: %v\n", n.rank, n.died)
		}
	}
}
