package cmerr

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/windows"
)

// posix returns package syscall's name for one of Windows' errors. Those names
// are numbers that Go made up, and no call ever returns them.
func posix(errno syscall.Errno) syscall.Errno { return cmp.Or(posixErrnos[errno], errno) }

var posixErrnos = map[syscall.Errno]syscall.Errno{
	windows.WSAEACCES:          syscall.EACCES,
	windows.WSAEADDRINUSE:      syscall.EADDRINUSE,
	windows.WSAEADDRNOTAVAIL:   syscall.EADDRNOTAVAIL,
	windows.WSAEAFNOSUPPORT:    syscall.EAFNOSUPPORT,
	windows.WSAECONNABORTED:    syscall.ECONNABORTED,
	windows.WSAECONNREFUSED:    syscall.ECONNREFUSED,
	windows.WSAECONNRESET:      syscall.ECONNRESET,
	windows.WSAEHOSTDOWN:       syscall.EHOSTDOWN,
	windows.WSAEHOSTUNREACH:    syscall.EHOSTUNREACH,
	windows.WSAEINVAL:          syscall.EINVAL,
	windows.WSAEMFILE:          syscall.EMFILE,
	windows.WSAENETDOWN:        syscall.ENETDOWN,
	windows.WSAENETRESET:       syscall.ENETRESET,
	windows.WSAENETUNREACH:     syscall.ENETUNREACH,
	windows.WSAENOBUFS:         syscall.ENOBUFS,
	windows.WSAENOPROTOOPT:     syscall.ENOPROTOOPT,
	windows.WSAENOTCONN:        syscall.ENOTCONN,
	windows.WSAEOPNOTSUPP:      syscall.EOPNOTSUPP,
	windows.WSAEPROTONOSUPPORT: syscall.EPROTONOSUPPORT,
	windows.WSAESHUTDOWN:       syscall.EPIPE,
	windows.WSAETIMEDOUT:       syscall.ETIMEDOUT,
	windows.WSAEWOULDBLOCK:     syscall.EAGAIN,

	// Overlapped I/O, files and IP Helper report Win32's errors instead.
	windows.ERROR_ACCESS_DENIED:       syscall.EACCES,
	windows.ERROR_BROKEN_PIPE:         syscall.EPIPE,
	windows.ERROR_CONNECTION_ABORTED:  syscall.ECONNABORTED,
	windows.ERROR_CONNECTION_REFUSED:  syscall.ECONNREFUSED,
	windows.ERROR_DISK_FULL:           syscall.ENOSPC,
	windows.ERROR_DUP_NAME:            syscall.EADDRINUSE,
	windows.ERROR_HOST_DOWN:           syscall.EHOSTDOWN,
	windows.ERROR_HOST_UNREACHABLE:    syscall.EHOSTUNREACH,
	windows.ERROR_INVALID_NETNAME:     syscall.EADDRNOTAVAIL,
	windows.ERROR_INVALID_PARAMETER:   syscall.EINVAL,
	windows.ERROR_NETNAME_DELETED:     syscall.ECONNRESET,
	windows.ERROR_NETWORK_UNREACHABLE: syscall.ENETUNREACH,
	windows.ERROR_NOT_ENOUGH_MEMORY:   syscall.ENOMEM,
	windows.ERROR_NO_DATA:             syscall.EPIPE,
	windows.ERROR_NO_SYSTEM_RESOURCES: syscall.ENOBUFS,
	windows.ERROR_PORT_UNREACHABLE:    syscall.ECONNREFUSED,
	windows.ERROR_SEM_TIMEOUT:         syscall.ETIMEDOUT,
	windows.ERROR_TOO_MANY_OPEN_FILES: syscall.EMFILE,
}
