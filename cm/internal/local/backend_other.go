//go:build !linux

package local

import (
	"errors"
	"runtime"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
)

// A Backend sets up connections in this process, on Linux only.
type Backend struct{ backend.Backend }

// Open fails on this system.
func Open(resolver.Config) (*Backend, error) {
	return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseRoute, "setting up connections needs Linux, and this is %s: %w", runtime.GOOS, errors.ErrUnsupported)
}

// Resolver returns nil on this system.
func (*Backend) Resolver() *resolver.Resolver { return nil }

// Unbind closes a socket from Bind.
func Unbind(s backend.Socket) { s.Close() }
