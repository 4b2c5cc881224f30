package backend

import (
	"cmp"
	"net/netip"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/internal/trace"
)

// Traced returns what a trace shows of the set-up.
func (in *Info) Traced(passive bool) trace.SetUp {
	s := &in.Steps
	return trace.SetUp{
		Passive: passive, Local: in.Local, Remote: in.Remote,
		Revision: int(in.Peer.Revision), Nop: cmp.Or(in.Nop, mpa.NopNone).String(), Port: in.Path.Port, PrivateData: in.Peer.PrivateData,
		Steps: []trace.TimedStep{
			{Phase: cmerr.PhaseName, Took: s.Name},
			{Phase: cmerr.PhaseRoute, Took: s.Route},
			{Phase: cmerr.PhaseNeighbor, Took: s.Neighbor},
			{Phase: cmerr.PhaseBind, Took: s.Bind},
			{Phase: cmerr.PhaseTCP, Took: s.TCP},
			{Phase: cmerr.PhaseHandshake, Took: s.Handshake},
			{Phase: cmerr.PhaseNop, Took: s.Nop},
			{Phase: cmerr.PhaseDaemon, Took: s.Daemon},
		},
	}
}

// traced adds what the call knows to s.
func (c *Call) traced(s trace.SetUp) trace.SetUp {
	s.Began, s.ClientPID = c.began, c.ClientPID
	return s
}

// TraceFailure writes the trace of a set-up that has failed with err, if that is not nil and
// traces are asked for. name stands for a remote address that in lacks. It returns err.
// [Call.End] then waits for the file, since a program often exits next.
func (c *Call) TraceFailure(in *Info, passive bool, name string, err error) error {
	if err == nil {
		return nil
	}
	if t := trace.New(); t != nil {
		s := c.traced(in.Traced(passive))
		s.Name = name
		t.Fail(s, err)
		c.failure = t
	}
	return err
}

// TraceRejection writes the trace of a request that this side has rejected, if traces are asked for.
func TraceRejection(r RequestInfo) {
	if t := trace.New(); t != nil {
		t.Fail(trace.SetUp{Passive: true, Local: r.Local, Remote: r.Remote, PrivateData: r.Peer.PrivateData},
			cmerr.New(cmerr.Rejected, cmerr.PhaseHandshake, "this side rejected the request"))
	}
}

// TraceDrops returns a [ListenSpec.OnFailure] that calls f, unless that is nil, and also
// writes the trace of each dropped connection. Without traces it returns f.
func TraceDrops(f func(netip.AddrPort, error)) func(netip.AddrPort, error) {
	if !trace.On() {
		return f
	}
	return func(remote netip.AddrPort, err error) {
		if t := trace.New(); t != nil && remote.IsValid() {
			t.Fail(trace.SetUp{Passive: true, Remote: remote}, err)
		}
		if f != nil {
			f(remote, err)
		}
	}
}
