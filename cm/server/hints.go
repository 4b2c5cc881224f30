package server

import (
	"errors"
	"fmt"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/internal/wire"
)

// explainSTag adds the likely mistake to the error of a hosted connection that a
// Terminate ended over an STag. domain is the connection's, or 0.
func explainSTag(err error, domain uint64) error {
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok || e.Terminate == nil {
		return err
	}
	var (
		t     = e.Terminate
		cause = wire.Cause(t.Layer)<<12 | wire.Cause(t.Type)<<8 | wire.Cause(t.Code)
		hint  string
	)
	switch unknown := cause == wire.SourceSTag || cause == wire.TaggedSTag; {
	case !unknown && cause != wire.CannotInvalidate:
		return err
	case t.Remote && unknown:
		hint = "the peer does not give this connection that access to that STag. A peer that uses warpcmd's gRPC API must give its region's domain_id in the first message of Open"
	case t.Remote:
		return err
	case domain == 0:
		hint = "this connection has no domain, so its peer can reach no region. Give domain_id in the first message of Open"
	case cause == wire.CannotInvalidate:
		hint = "a peer may invalidate only a region that was registered with this connection's connection_id"
	case cause == wire.TaggedSTag:
		hint = fmt.Sprintf("this connection was opened with domain_id %d, which has no region with that STag and remote_write, or whose OpenDomain call has ended", domain)
	default:
		hint = fmt.Sprintf("this connection was opened with domain_id %d, which has no region with that STag, or whose OpenDomain call has ended", domain)
	}
	return withHint(err, hint)
}

// withHint adds to the end of err's message.
func withHint(err error, hint string) error {
	hinted := *rpc.AsError(err)
	hinted.Message += "; " + hint
	return &hinted
}
