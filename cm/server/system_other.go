//go:build !linux

package server

import (
	"net"
	"syscall"
	"time"
)

func listenSocket(string, string) (*socketFile, error) { return nil, errNotLinux }
func identify(*net.UnixConn) (identity, error)         { return identity{}, errNotLinux }
func peekByte(*net.UnixConn) (byte, error)             { return 0, errNotLinux }
func namespaceOf(syscall.Conn) uint64                  { return 0 }
func awaitClient(syscall.Conn, time.Duration) bool     { return false }
func processState(int) (stopped, traced bool)          { return false, false }
func portOf(syscall.Conn) uint16                       { return 0 }

type (
	descriptorReader struct{ conn *net.UnixConn }
	memoryFile       struct{ size, held uint64 }
)

func (*descriptorReader) readFull([]byte) error            { return errNotLinux }
func (*descriptorReader) memoryFile() (*memoryFile, error) { return nil, errNotLinux }
func (*descriptorReader) close()                           {}
func (*memoryFile) mapFirst(uint64) ([]byte, error)        { return nil, errNotLinux }
func mapPrivate(uint64) ([]byte, error)                    { return nil, errNotLinux }
func unmap([]byte)                                         {}
