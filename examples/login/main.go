// Login starts a connection as plain TCP and then turns it into RDMA, as iSER
// does after its iSCSI login. Each user has a small volume in a protection
// domain of their own, and the target picks the domain from who logged in.
//
//	login target ADDR USER:PASSWORD...
//	login initiator ADDR USER:PASSWORD [TEXT]
//
// The initiator writes TEXT, if there is one, to its volume, and prints what the
// volume holds. The password travels in the clear; this shows where a real
// login goes, not how to make one.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/cm"
)

const (
	volumeSize   = 4096
	loginTimeout = 30 * time.Second
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal("login: ", err)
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
	case len(args) >= 3 && args[0] == "target":
		return target(ctx, m, args[1], args[2:])
	case (len(args) == 3 || len(args) == 4) && args[0] == "initiator":
		return initiator(ctx, m, args[1], args[2], args[3:])
	}
	return errors.New("usage: login target ADDR USER:PASSWORD... | initiator ADDR USER:PASSWORD [TEXT]")
}

// readLine reads the peer's one line of streaming mode. Whatever it read beyond
// that would be missing from the MPA handshake, so the two sides take turns.
func readLine(tcp net.Conn) (string, error) {
	r := bufio.NewReader(io.LimitReader(tcp, 256))
	line, err := r.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("%v sent no login line: %w", tcp.RemoteAddr(), err)
	}
	if r.Buffered() > 0 {
		return "", fmt.Errorf("%v spoke out of turn", tcp.RemoteAddr())
	}
	return strings.TrimSuffix(line, "\n"), nil
}
