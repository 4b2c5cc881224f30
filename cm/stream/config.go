package stream

import (
	"cmp"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/mpa"
)

// Config holds a stream's settings. The zero Config is the default.
type Config struct {
	// ReadBuffer is the most memory for bytes that have arrived and are not read
	// yet. A stream starts with 48 KiB of it, and takes more as bytes arrive. It also
	// bounds what the peer can send in one round trip. Zero means 4 MiB.
	ReadBuffer int
	// WriteBuffer is the most bytes that Write has accepted and the kernel has yet
	// to take. They need memory only while the network is the bottleneck. Zero means 512 KiB.
	//
	// Both sizes may be from 4 KiB to 1 GiB.
	WriteBuffer int

	// Params are the connection's. QP, PD and PrivateData are the stream's own, and must be unset.
	Params cm.Params
	// Listen is for [Listen] alone.
	Listen cm.ListenConfig
}

const (
	defaultReadBuffer  = 4 << 20
	defaultWriteBuffer = 512 << 10
	minBuffer          = 4 << 10
	maxBuffer          = 1 << 30
)

// resolve checks c and fills in the defaults.
func (c *Config) resolve() error {
	c.ReadBuffer = cmp.Or(c.ReadBuffer, defaultReadBuffer)
	c.WriteBuffer = cmp.Or(c.WriteBuffer, defaultWriteBuffer)
	p := &c.Params
	switch {
	case min(c.ReadBuffer, c.WriteBuffer) < minBuffer || max(c.ReadBuffer, c.WriteBuffer) > maxBuffer:
		return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake,
			"ReadBuffer is %d and WriteBuffer %d, but each must be from 4 KiB to 1 GiB", c.ReadBuffer, c.WriteBuffer)
	case p.QP != nil || p.PD != nil || len(p.PrivateData) > 0:
		return cmerr.New(cmerr.Invalid, cmerr.PhaseHandshake, "a stream makes its own QP, PD and PrivateData, so Params must leave them unset")
	}
	// A listener would otherwise learn of these faults only from its first request.
	offer := mpa.Offer{IRD: p.IRD, ORD: p.ORD, Nop: mpa.Nop(p.Nop), RequireNop: p.RequireNop, DeadPeerTimeout: p.DeadPeerTimeout, SendFirstDelay: p.SendFirstDelay}
	return offer.Check(true)
}
