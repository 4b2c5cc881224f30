package main

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// An account's volume is registered in the account's domain. Even with its
// STag, a connection in another domain cannot reach it.
type account struct {
	name, password string
	pd             *transport.PD
	volume         *transport.MR
}

func target(ctx context.Context, m *cm.Manager, addr string, users []string) error {
	accounts := make(map[string]*account)
	for _, user := range users {
		name, password, ok := strings.Cut(user, ":")
		if !ok {
			return fmt.Errorf("%q is not USER:PASSWORD", user)
		}
		pd := transport.NewPD()
		volume, err := pd.Register(make([]byte, volumeSize), transport.RemoteRead|transport.RemoteWrite)
		if err != nil {
			return err
		}
		accounts[name] = &account{name, password, pd, volume}
	}

	var config net.ListenConfig
	config.SetMultipathTCP(false) // Go listens with it by default, and iWARP cannot use it
	l, err := config.Listen(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	defer l.Close()
	context.AfterFunc(ctx, func() { l.Close() })
	fmt.Println("listening on", l.Addr())
	for {
		tcp, err := l.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			if err := session(ctx, m, tcp, accounts); err != nil {
				log.Print(err)
			}
		}()
	}
}

func session(ctx context.Context, m *cm.Manager, tcp net.Conn, accounts map[string]*account) error {
	a, err := authenticate(tcp, accounts)
	if err != nil {
		tcp.Close()
		return err
	}
	volume, err := a.volume.Remote().MarshalBinary()
	if err != nil {
		tcp.Close()
		return err
	}
	req, err := m.Respond(ctx, tcp) // tcp is the manager's from here on
	if err != nil {
		return err
	}
	conn, err := req.Accept(ctx, cm.Params{PD: a.pd, PrivateData: volume})
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Println(a.name, "logged in from", conn.RemoteAddr())

	<-conn.Done() // the engine serves the Reads and Writes
	if err := conn.Err(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", a.name, err)
	}
	fmt.Println(a.name, "logged out")
	return nil
}

// authenticate is the target's side of streaming mode.
func authenticate(tcp net.Conn, accounts map[string]*account) (*account, error) {
	if err := tcp.SetDeadline(time.Now().Add(loginTimeout)); err != nil {
		return nil, err
	}
	line, err := readLine(tcp)
	if err != nil {
		return nil, err
	}
	name, password, _ := strings.Cut(line, ":")
	a := accounts[name]
	if a == nil || subtle.ConstantTimeCompare([]byte(password), []byte(a.password)) != 1 {
		fmt.Fprintln(tcp, "wrong user or password")
		return nil, fmt.Errorf("%v failed to log in as %q", tcp.RemoteAddr(), name)
	}
	if _, err := fmt.Fprintln(tcp, "ok"); err != nil {
		return nil, err
	}
	return a, tcp.SetDeadline(time.Time{})
}
