package stream

import (
	"context"
	"net"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

// A Dialer is a [*cm.Manager], or a [*cm.Binding] to connect from.
type Dialer interface {
	Dial(ctx context.Context, address string, p cm.Params) (*cm.Conn, error)
}

// Dial opens a stream to address, as [cm.Manager.Dial] opens a connection. ctx bounds only
// the set-up. A server that speaks another protocol gives cmerr.Rejected or cmerr.Protocol.
func Dial(ctx context.Context, d Dialer, address string, cfg Config) (*Conn, error) {
	c, err := dial(ctx, d, address, &cfg)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return c, nil
}

func dial(ctx context.Context, d Dialer, address string, cfg *Config) (*Conn, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	c, params, err := newConn(cfg)
	if err != nil {
		return nil, err
	}
	conn, err := d.Dial(ctx, address, params)
	if err != nil {
		return nil, err
	}
	peer, err := parseHello(conn.PrivateData())
	if err != nil {
		c.qp.Abort(err)
		return nil, cmerr.Wrap(err, cmerr.PhaseHandshake, "%v", conn.RemoteAddr())
	}
	c.start(conn, &peer)
	return c, nil
}
