package server

import (
	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

func invalid(format string, args ...any) error {
	return cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, format, args...)
}

func outOfOrder(format string, args ...any) error {
	e := cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, format, args...)
	e.Err = rpc.ErrOutOfOrder
	return e
}

// notFound is the same for an id that does not exist and for another user's.
func notFound(what string, id uint64) error {
	e := cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "this user has no %s with id %d: it has ended, or never existed", what, id)
	e.Err = rpc.ErrNotFound
	return e
}

// listenError explains why the daemon cannot listen on an address of its own.
func listenError(err error, format string, args ...any) error {
	e := cmerr.Wrap(err, cmerr.PhaseDaemon, format, args...)
	if e.Code == cmerr.Reset { // no stream has broken: it is the address that is wrong
		e.Code = cmerr.Invalid
	}
	return e
}
