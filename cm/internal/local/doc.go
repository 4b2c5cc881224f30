// Package local is the backend that does the work: it resolves, makes the TCP
// connection, exchanges the MPA request and reply, and sends or awaits the nop.
//
// The handshake is package mpa's state machine. This package moves bytes between
// that and a conn, which is a raw socket or a stream over any net.Conn.
//
// Only the socket layer differs between systems. The _linux.go files make system
// calls and wait with package poll. The _portable.go files use package net; the
// build tag "portable" selects them on Linux too, for tests. Each layer defines
// tcpConn, descriptor, dialer and listeningSocket.
package local
