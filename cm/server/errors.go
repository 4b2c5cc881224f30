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

// idSources says, for each kind of id, where a client gets one.
var idSources = map[string]string{
	"domain":            "domain_id comes from OpenDomain, and lasts only while that call stays open",
	"region":            "region_id comes from Register and is not the stag; it lasts until Deregister or the end of its OpenDomain call",
	"request":           "request_id is the id of a request event of Listen, and takes one answer before it expires",
	"hosted connection": "connection_id is the id of an established event of Open",
}

// notFound is the same for an id that does not exist and for another user's.
func notFound(what string, id uint64) error {
	why := "it has ended, or never existed"
	if id == 0 {
		why = "the id was left out"
	}
	if source := idSources[what]; source != "" {
		why += "; " + source
	}
	e := cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "this user has no %s with id %d: %s", what, id, why)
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
