package main

import (
	"context"
	"fmt"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

const (
	window  = 64  // look-ups in flight; it is also each QP's SendDepth
	maxTorn = 100 // bad checksums in one look-up before the table counts as damaged
)

// A client spreads keys over servers. It is for one goroutine, and must be
// closed once a call has failed, since work may still be in flight.
type client struct {
	cq     *transport.CQ // takes the Reads of all servers
	shards []shard
}

type shard struct {
	conn  *cm.Conn
	table transport.Remote
}

func dial(ctx context.Context, m *cm.Manager, addrs []string) (*client, error) {
	c := &client{cq: transport.NewCQ(window)}
	for _, addr := range addrs {
		if err := c.add(ctx, m, addr); err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

func (c *client) add(ctx context.Context, m *cm.Manager, addr string) error {
	qp, err := transport.NewPD().NewQP(transport.QPConfig{SendCQ: c.cq, SendDepth: window})
	if err != nil {
		return err
	}
	s := shard{}
	if s.conn, err = m.Dial(ctx, addr, cm.Params{QP: qp}); err != nil {
		return err
	}
	if s.table.UnmarshalBinary(s.conn.PrivateData()) != nil || s.table.Length != slots*slotSize {
		s.conn.Close()
		return fmt.Errorf("%s is not a kv server", addr)
	}
	c.shards = append(c.shards, s)
	return nil
}

func (c *client) close() {
	for _, s := range c.shards {
		s.conn.Close()
	}
}

func (c *client) shardOf(key string) shard { return c.shards[hash(key)%uint64(len(c.shards))] }

// put uses blocking calls, which share a QP with posted work and never appear
// on its CQ.
func (c *client) put(ctx context.Context, key, value string) error {
	request, err := encodeSlot(key, value)
	if err != nil {
		return err
	}
	conn := c.shardOf(key).conn
	if err := conn.Send(ctx, request); err != nil {
		return err
	}
	reply, err := conn.RecvMessage(ctx)
	if err != nil {
		return fmt.Errorf("no answer from %v: %w", conn.RemoteAddr(), err)
	}
	if len(reply) > 0 {
		return fmt.Errorf("%v refused the PUT: %q", conn.RemoteAddr(), reply)
	}
	return nil
}

// A lookup is the search for one key, which has one Read in flight at a time.
type lookup struct {
	key         string
	probe, torn int
	slot        [slotSize]byte
}

// get returns the values of those keys that exist.
func (c *client) get(ctx context.Context, keys ...string) (map[string]string, error) {
	found := make(map[string]string)
	lookups := make([]lookup, min(len(keys), window)) // a Read's ID is its index here
	for i := range lookups {
		lookups[i].key = keys[i]
		if err := c.read(i, &lookups[i]); err != nil {
			return nil, err
		}
	}
	keys = keys[len(lookups):]

	done := make([]transport.Completion, window)
	for active := len(lookups); active > 0; {
		n, err := c.cq.Wait(ctx, done)
		if err != nil {
			return nil, err
		}
		for _, d := range done[:n] {
			if d.Err != nil {
				return nil, d.Err
			}
			l := &lookups[d.ID]
			over, err := l.advance(found)
			switch {
			case err != nil:
				return nil, err
			case over && len(keys) == 0:
				active--
				continue
			case over:
				*l, keys = lookup{key: keys[0]}, keys[1:]
			}
			if err := c.read(int(d.ID), l); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func (c *client) read(id int, l *lookup) error {
	s := c.shardOf(l.key)
	return s.conn.QP().PostSend(transport.SendWR{
		ID: uint64(id), Op: transport.Read, Buf: l.slot[:],
		Remote: s.table.Slice(slotOffset(l.key, l.probe), slotSize),
	})
}

// advance looks at the slot that has arrived, and reports whether the search
// is over.
func (l *lookup) advance(found map[string]string) (over bool, err error) {
	key, value, err := decodeSlot(l.slot[:])
	switch {
	case err != nil && l.torn == maxTorn:
		return true, fmt.Errorf("get %q: %w", l.key, err)
	case err != nil:
		l.torn++
		return false, nil
	case key == "":
		return true, nil
	case key == l.key:
		found[key] = value
		return true, nil
	}
	l.probe++
	return l.probe == maxProbes, nil
}
