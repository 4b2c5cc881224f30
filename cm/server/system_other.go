//go:build !linux

package server

import (
	"net"
	"syscall"
)

func listenSocket(string, string) (*socketFile, error) { return nil, errNotLinux }
func identify(*net.UnixConn) (identity, error)         { return identity{}, errNotLinux }
func peekByte(*net.UnixConn) (byte, error)             { return 0, errNotLinux }
func namespaceOf(syscall.Conn) uint64                  { return 0 }
func portOf(syscall.Conn) uint16                       { return 0 }
