//go:build dropin

package main

import "C"

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A callError is a failure of a C call, with the errno that its manual page gives.
type callError struct {
	errno  syscall.Errno
	reason string
}

func (e *callError) Error() string { return e.reason }

func refuse(errno syscall.Errno, format string, args ...any) error {
	return &callError{errno, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(syscall.EINVAL, format, args...) }

// systemError adds what was being done to the error of a system call.
func systemError(what string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	return refuse(errno, "%s: %v", what, err)
}

func unsupported(what string, args ...any) error {
	return refuse(syscall.EOPNOTSUPP, what+" is not supported", args...)
}

// errnos has the errno for an error that did not come from the system.
var errnos = map[cmerr.Code]syscall.Errno{
	cmerr.Invalid:     syscall.EINVAL,
	cmerr.NoHost:      syscall.EHOSTUNREACH,
	cmerr.NoRoute:     syscall.ENETUNREACH,
	cmerr.Unreachable: syscall.EHOSTUNREACH,
	cmerr.Refused:     syscall.ECONNREFUSED,
	cmerr.Rejected:    syscall.ECONNREFUSED,
	cmerr.Timeout:     syscall.ETIMEDOUT,
	cmerr.Protocol:    syscall.EPROTO,
	cmerr.Terminated:  syscall.ECONNABORTED,
	cmerr.Reset:       syscall.ECONNRESET,
	cmerr.PortRemoved: syscall.ENODEV,
	cmerr.InUse:       syscall.EADDRINUSE,
	cmerr.Permission:  syscall.EACCES,
	cmerr.Limit:       syscall.ENOMEM,
	cmerr.Canceled:    syscall.ECANCELED,
	cmerr.Closed:      syscall.EINVAL,
	cmerr.NoDaemon:    syscall.ENODEV,
}

func errnoOf(err error) syscall.Errno {
	if e, ok := errors.AsType[*callError](err); ok {
		return e.errno
	}
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Errno != 0 && e.Code != cmerr.NoDaemon {
		return e.Errno
	}
	if errno, ok := errnos[cmerr.CodeOf(err)]; ok {
		return errno
	}
	return syscall.EIO
}

// result logs why a call failed, and returns its errno. It returns 0 for nil.
func result(call string, err error) C.int {
	if err == nil {
		return 0
	}
	logf("%s: %v", call, err)
	return C.int(errnoOf(err))
}

// inRange checks a size that the program has given.
func inRange[T C.int | C.uint](name string, value T, least, most int) error {
	if int64(value) < int64(least) || int64(value) > int64(most) {
		return invalid("%s is %d; it must be from %d to %d", name, value, least, most)
	}
	return nil
}
