// Tls runs RDMA over mutual TLS, which encrypts the connection and proves to each
// side who the other is. The server answers with the name in the client's
// certificate, and writes it into the client's memory.
//
//	tls server ADDRESS CA.pem CERT.pem KEY.pem
//	tls client ADDRESS CA.pem CERT.pem KEY.pem
//
// docs/security.md shows how to make the certificates.
package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) != 5 || args[0] != "server" && args[0] != "client" {
		return errors.New("usage: tls server|client ADDRESS CA.pem CERT.pem KEY.pem")
	}
	config, err := load(args[2], args[3], args[4])
	if err != nil {
		return err
	}
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if args[0] == "server" {
		return serve(ctx, m, args[1], config)
	}
	return call(ctx, m, args[1], config)
}

// load returns a configuration for either side. Both trust only the one authority.
func load(caFile, certFile, keyFile string) (*tls.Config, error) {
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", caFile)
	}
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{cert},
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		MinVersion:   tls.VersionTLS13,
	}, nil
}

// patience bounds one whole exchange.
const patience = 30 * time.Second

func serve(ctx context.Context, m *cm.Manager, address string, config *tls.Config) error {
	l, err := tls.Listen("tcp", address, config)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { l.Close() })
	fmt.Println("listening on", l.Addr())
	for {
		secure, err := l.Accept()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is the normal end
		} else if err != nil {
			return err
		}
		go func() {
			if err := greet(ctx, m, secure.(*tls.Conn)); err != nil {
				log.Print(err)
			}
		}()
	}
}

func greet(ctx context.Context, m *cm.Manager, secure *tls.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	req, err := m.Respond(ctx, secure) // its first read runs the TLS handshake
	if err != nil {
		return err
	}
	name := secure.ConnectionState().PeerCertificates[0].Subject.CommonName
	var buffer transport.Remote
	if err := buffer.UnmarshalBinary(req.PrivateData()); err != nil {
		return errors.Join(err, req.Reject(nil))
	}
	conn, err := req.Accept(ctx, cm.Params{})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Write(ctx, []byte("hello, "+name), buffer); err != nil {
		return err
	}
	return conn.Send(ctx, nil) // it arrives after the Write
}

func call(ctx context.Context, m *cm.Manager, address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	pd, buffer := transport.NewPD(), make([]byte, 256)
	region, err := pd.Register(buffer, transport.RemoteWrite)
	if err != nil {
		return err
	}
	where, err := region.Remote().MarshalBinary()
	if err != nil {
		return err
	}
	secure, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	conn, err := m.Initiate(ctx, secure, cm.Params{PD: pd, PrivateData: where})
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.RecvMessage(ctx); err != nil {
		return err
	}
	fmt.Printf("the server wrote %q\n", bytes.TrimRight(buffer, "\x00"))
	return nil
}
