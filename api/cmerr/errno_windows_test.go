package cmerr_test

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
)

func TestWindowsErrors(t *testing.T) {
	for _, tt := range []struct {
		number, name syscall.Errno
		code         cmerr.Code
	}{
		{10013, syscall.EACCES, cmerr.Permission},
		{10024, syscall.EMFILE, cmerr.Limit},
		{10048, syscall.EADDRINUSE, cmerr.InUse},
		{10049, syscall.EADDRNOTAVAIL, cmerr.Invalid},
		{10051, syscall.ENETUNREACH, cmerr.NoRoute},
		{10054, syscall.ECONNRESET, cmerr.Reset},
		{10055, syscall.ENOBUFS, cmerr.Limit},
		{10060, syscall.ETIMEDOUT, cmerr.Timeout},
		{10061, syscall.ECONNREFUSED, cmerr.Refused},
		{10065, syscall.EHOSTUNREACH, cmerr.Unreachable},
		{64, syscall.ECONNRESET, cmerr.Reset},
		{121, syscall.ETIMEDOUT, cmerr.Timeout},
		{1225, syscall.ECONNREFUSED, cmerr.Refused},
		{1231, syscall.ENETUNREACH, cmerr.NoRoute},
	} {
		cause := &net.OpError{Op: "dial", Err: os.NewSyscallError("connectex", tt.number)}
		err := cmerr.Wrap(cause, cmerr.PhaseTCP, "connecting")
		if err.Code != tt.code || err.Errno != tt.name || !errors.Is(err, tt.name) || !errors.Is(err, tt.number) {
			t.Errorf("error %d became %s (%v), want %s (%v)", uintptr(tt.number), err.Code, err.Errno, tt.code, tt.name)
		}
	}
}
