//go:build linux

package load

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
)

// This file has the workloads on a net.Conn, which is raw TCP's or package stream's.

// A raw stream of messages below coalesceBelow goes through a buffer of
// coalesceSize at each end, so that they share system calls as warpcm's do.
// Longer ones are written from and read into their own memory.
const (
	coalesceBelow = 64 << 10
	coalesceSize  = 256 << 10
)

func (e *end) coalesces() bool { return e.size < coalesceBelow && !e.Calls }

func (e *end) listener() (net.Listener, error) {
	if e.Stack == TCP {
		var config net.ListenConfig
		config.SetMultipathTCP(false) // Go's default would slow every accept
		return config.Listen(e.ctx, "tcp", e.Addr)
	}
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return nil, err
	}
	return stream.Listen(e.ctx, m, e.Addr, stream.Config{})
}

// dialer returns the function that connects to the server.
func (e *end) dialer() (func() (net.Conn, error), error) {
	if e.Stack == TCP {
		server, err := net.ResolveTCPAddr("tcp", e.Addr)
		return func() (net.Conn, error) { return net.DialTCP("tcp", nil, server) }, err
	}
	m, err := cm.Open(cm.Config{})
	return func() (net.Conn, error) { return stream.Dial(e.ctx, m, e.Addr, stream.Config{}) }, err
}

func (e *end) listenNet() (addr string, serve func() error, err error) {
	l, err := e.listener()
	if err != nil {
		return "", nil, err
	}
	return l.Addr().String(), func() error {
		defer l.Close()
		if e.Kind == HTTP {
			return e.serveHTTP(l)
		}
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			switch e.Kind {
			case Latency:
				return errors.Join(e.echoTCP(conn), conn.Close())
			case Stream:
				return errors.Join(e.absorbTCP(conn), conn.Close())
			case Connect:
				conn.Close()
			default:
				go func() { e.fail(e.answerTCP(conn)) }()
			}
		}
	}, nil
}

func (e *end) echoTCP(conn net.Conn) error {
	for n := int64(0); ; n++ {
		buf := e.buffer(n)
		if _, err := io.ReadFull(conn, buf); err != nil {
			return err
		}
		if _, err := conn.Write(buf); err != nil {
			return err
		}
	}
}

func (e *end) absorbTCP(conn net.Conn) error {
	var r io.Reader = conn
	if e.coalesces() {
		r = bufio.NewReaderSize(conn, coalesceSize)
	}
	answer := make([]byte, countSize)
	for n := int64(0); ; n++ {
		buf := e.buffer(n)
		if _, err := io.ReadFull(r, buf); err != nil {
			return err
		}
		last, err := e.checkStream(n, buf)
		if last {
			_, err = conn.Write(putCount(answer, n+1))
		}
		if err != nil {
			return err
		}
	}
}

func (e *end) dialNet() (driver, error) {
	dial, err := e.dialer()
	switch {
	case err != nil:
		return nil, err
	case e.Kind == Connect:
		return e.churn(func() error { return connectTCP(dial) }), nil
	case e.Kind == HTTP:
		return e.requestHTTP(dial), nil
	}
	conn, err := dial()
	if err != nil {
		return nil, err
	}
	if e.Kind == Stream {
		return e.streamTCP(conn), nil
	}
	return e.pingPong(func(n int64) ([]byte, error) {
		if _, err := conn.Write(e.message(n)); err != nil {
			return nil, err
		}
		_, err := io.ReadFull(conn, e.buffer(n))
		return e.buffer(n), err
	}), nil
}

func (e *end) streamTCP(conn net.Conn) driver {
	var w io.Writer = conn
	buffered := bufio.NewWriterSize(conn, coalesceSize)
	if e.coalesces() {
		w = buffered
	}
	answer := make([]byte, countSize)
	return e.stream(true, func(_ int64, msg []byte) error {
		_, err := w.Write(msg)
		return err
	}, func(count int64) error {
		if err := buffered.Flush(); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, answer); err != nil {
			return err
		}
		return confirmed(answer, count)
	})
}

func connectTCP(dial func() (net.Conn, error)) error {
	conn, err := dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Read(make([]byte, 1))
	return closedInOrder(err)
}

// closedInOrder takes the result of the receive that awaits the server's close.
func closedInOrder(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("the server was to close the connection, but receiving gave: %v", err)
}
