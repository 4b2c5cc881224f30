// Package cmerr defines the one error type that warpcm returns.
//
// An [Error] says what went wrong ([Code]) and at which step ([Phase]), and is
// the same whether the work ran in this process or in the daemon. A Code is
// itself an error, so most callers need only [errors.Is]:
//
//	if errors.Is(err, cmerr.Rejected) { ... }
package cmerr

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
)

// A Code is a kind of failure. Its value is the name that JSON output, logs
// and metrics use.
type Code string

// The kinds of failure.
const (
	Invalid     Code = "invalid"      // an argument is wrong, or the call is out of order
	NoHost      Code = "no_host"      // a name has no address
	NoRoute     Code = "no_route"     // the routing table has no usable route
	Unreachable Code = "unreachable"  // no neighbour answered
	Refused     Code = "refused"      // nothing listens on the TCP port
	Rejected    Code = "rejected"     // the peer read the request and declined it
	Timeout     Code = "timeout"      // a deadline passed, or the peer stopped answering or is not reading
	Protocol    Code = "protocol"     // the peer's start-up frames are not usable MPA
	Terminated  Code = "terminated"   // one side ended the connection with a Terminate message
	Reset       Code = "reset"        // the TCP connection broke
	PortRemoved Code = "port_removed" // the local network port is gone
	InUse       Code = "in_use"       // the local address is taken
	Permission  Code = "permission"   // the caller may not do this
	Limit       Code = "limit"        // a queue, a quota or a system resource is used up
	Canceled    Code = "canceled"     // the caller's context was cancelled
	Closed      Code = "closed"       // the object was closed
	NoDaemon    Code = "no_daemon"    // warpcmd cannot be reached
)

// Error returns the code's name. It lets a Code be the target of [errors.Is].
func (c Code) Error() string { return string(c) }

// A Phase is a step in the life of a connection. Its value is the name that
// JSON output, logs and metrics use.
type Phase string

// The steps, in the order that a connection takes them.
const (
	PhaseName      Phase = "name"      // turning a host name into addresses
	PhaseRoute     Phase = "route"     // choosing the port, source and next hop
	PhaseNeighbor  Phase = "neighbor"  // finding the next hop's hardware address
	PhaseBind      Phase = "bind"      // claiming the local address
	PhaseTCP       Phase = "tcp"       // the TCP handshake
	PhaseHandshake Phase = "handshake" // the MPA request and reply
	PhaseNop       Phase = "nop"       // the peer-to-peer ready-to-receive message
	PhaseData      Phase = "data"      // everything after set-up
	PhaseDaemon    Phase = "daemon"    // talking to warpcmd
)

// An Error is a failure of any warpcm operation. One value may be handed to
// many callers, so treat it as read-only.
type Error struct {
	Code    Code
	Phase   Phase
	Message string // the whole explanation; bytes from a peer appear only quoted

	// Errno is the system's error number, or 0. On Windows it is package
	// syscall's name for it, such as ECONNREFUSED for WSAECONNREFUSED.
	Errno syscall.Errno

	Reject    *Reject    // the peer's refusal, when Code is Rejected
	Terminate *Terminate // the Terminate message that was sent or received, if any

	// Err is the underlying error, if any. It stays in the process where it
	// arose; every other field survives gRPC.
	Err error
}

// A Reject holds what a peer sent with its refusal.
type Reject struct {
	PrivateData []byte // the peer's explanation, possibly empty
	Enhanced    bool   // the reply carried IRD and ORD (RFC 6581)
	IRD, ORD    int    // the peer's own values, as they were on the wire
}

// New returns an Error whose message is formatted as by [fmt.Errorf]. An
// operand of the %w verb becomes the underlying error, and supplies Errno.
func New(code Code, phase Phase, format string, args ...any) *Error {
	formatted := fmt.Errorf(format, args...)
	e := &Error{Code: code, Phase: phase, Message: formatted.Error(), Err: errors.Unwrap(formatted)}
	e.Errno = errnoOf(e.Err)
	return e
}

// Wrap returns an Error for err, with the message "<formatted text>: <err>".
// If err already holds an Error, its code, phase and details are kept.
// Otherwise the code is [CodeOf] err.
func Wrap(err error, phase Phase, format string, args ...any) *Error {
	e := Error{Code: CodeOf(err), Phase: phase}
	if inner, ok := errors.AsType[*Error](err); ok {
		e = *inner
	} else {
		e.Errno = errnoOf(err)
	}
	e.Message = fmt.Sprintf(format, args...) + ": " + err.Error()
	e.Err = err
	return &e
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// Unwrap returns the underlying error.
func (e *Error) Unwrap() error { return e.Err }

// Is matches the error's Code and Errno. It also matches [context.Canceled]
// for Canceled, [context.DeadlineExceeded] and [os.ErrDeadlineExceeded] for
// Timeout, [net.ErrClosed] for Closed and [os.ErrPermission] for Permission.
func (e *Error) Is(target error) bool {
	switch target {
	case e.Code:
		return true
	case context.Canceled:
		return e.Code == Canceled
	case context.DeadlineExceeded, os.ErrDeadlineExceeded:
		return e.Code == Timeout
	case net.ErrClosed:
		return e.Code == Closed
	case os.ErrPermission:
		return e.Code == Permission
	}
	return e.Errno != 0 && errors.Is(e.Errno, target)
}

// Timeout reports whether the code is Timeout, as the errors of package net do.
func (e *Error) Timeout() bool { return e.Code == Timeout }

var errnoCodes = map[syscall.Errno]Code{
	syscall.EACCES:        Permission,
	syscall.EADDRINUSE:    InUse,
	syscall.EADDRNOTAVAIL: Invalid,
	syscall.EAFNOSUPPORT:  Invalid,
	syscall.ECONNREFUSED:  Refused,
	syscall.EHOSTDOWN:     Unreachable,
	syscall.EHOSTUNREACH:  Unreachable,
	syscall.EINVAL:        Invalid,
	syscall.EMFILE:        Limit,
	syscall.ENETDOWN:      NoRoute,
	syscall.ENETUNREACH:   NoRoute,
	syscall.ENFILE:        Limit,
	syscall.ENOBUFS:       Limit,
	syscall.ENODEV:        PortRemoved,
	syscall.ENOMEM:        Limit,
	syscall.ENOSPC:        Limit,
	syscall.EPERM:         Permission,
	syscall.ETIMEDOUT:     Timeout,
}

// CodeOf returns the code of the Error that err holds, and "" for nil. It
// classifies context, network and system errors too; what it does not
// recognise is Reset.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	if code, ok := errors.AsType[Code](err); ok {
		return code
	}
	switch {
	case err == nil:
		return ""
	case errors.Is(err, context.Canceled):
		return Canceled
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return Timeout
	case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrClosed):
		return Closed
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return NoHost
	}
	if code, ok := errnoCodes[errnoOf(err)]; ok {
		return code
	}
	return Reset
}

// errnoOf returns the error number that err holds, or 0.
func errnoOf(err error) syscall.Errno {
	errno, _ := errors.AsType[syscall.Errno](err)
	return posix(errno)
}
