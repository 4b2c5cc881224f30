package main

import (
	"bytes"
	"context"
	"fmt"
	"net"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

func initiator(ctx context.Context, m *cm.Manager, addr, user string, text []string) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	conn, volume, err := logIn(ctx, m, addr, user)
	if err != nil {
		return err
	}
	defer conn.Close()

	if len(text) > 0 {
		block := make([]byte, max(volumeSize, len(text[0])))
		copy(block, text[0])
		if err := conn.Write(ctx, block, volume); err != nil {
			return err
		}
	}
	block := make([]byte, volumeSize)
	if err := conn.Read(ctx, block, volume); err != nil {
		return err
	}
	fmt.Printf("the volume holds %q\n", bytes.TrimRight(block, "\x00"))
	return nil
}

// logIn returns an RDMA connection, and the user's volume.
func logIn(ctx context.Context, m *cm.Manager, addr, user string) (conn *cm.Conn, volume transport.Remote, err error) {
	var d net.Dialer
	d.SetMultipathTCP(false)
	tcp, err := d.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, volume, err
	}
	if err := introduce(ctx, tcp, user); err != nil {
		tcp.Close()
		return nil, volume, err
	}
	if conn, err = m.Initiate(ctx, tcp, cm.Params{}); err != nil { // tcp is the manager's from here on
		return nil, volume, err
	}
	if err := volume.UnmarshalBinary(conn.PrivateData()); err != nil {
		conn.Close()
		return nil, volume, err
	}
	return conn, volume, nil
}

// introduce is the initiator's side of streaming mode.
func introduce(ctx context.Context, tcp net.Conn, user string) error {
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	if _, err := fmt.Fprintln(tcp, user); err != nil {
		return err
	}
	answer, err := readLine(tcp)
	if err == nil && answer != "ok" {
		err = fmt.Errorf("%v answered %q", tcp.RemoteAddr(), answer)
	}
	return err
}
