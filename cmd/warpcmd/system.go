package main

import (
	"net"
	"os"
)

// notifyReady tells systemd, if it is waiting, that the socket takes calls
// (sd_notify(3)).
func notifyReady() error {
	addr := os.Getenv("NOTIFY_SOCKET")
	if addr == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte("READY=1"))
	return err
}
