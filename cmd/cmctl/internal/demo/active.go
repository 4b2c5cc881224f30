package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/transport"
)

// transferSize is the size of the Write and of the Read.
const transferSize = 1 << 20

// perform starts the daemons and the peer, and plays the active side.
func (cfg *Config) perform(ctx context.Context, n network) error {
	cfg.Scene(n.scene)
	start := time.Now()
	var last news
	var peer *process
	parts := []struct {
		start      starter
		role, host string
	}{{n.startA, "daemon", "a"}, {n.startB, "daemon", "b"}, {n.startB, "peer", n.addrB}}
	if !hasDaemons {
		parts = parts[2:]
	}
	for _, part := range parts {
		p, err := cfg.spawn(ctx, part.start, part.role, part.host)
		if err != nil {
			return err
		}
		defer p.stop()
		if last, err = p.next(); err != nil {
			return err
		}
		peer = p
	}
	addr, err := netip.ParseAddrPort(last.Addr)
	if err != nil {
		return err
	}
	a := &active{Config: cfg, addr: addr}
	if a.manager, err = cfg.open(ctx, "a"); err != nil {
		return err
	}
	defer a.manager.Close()
	detail := "one on each host"
	if !hasDaemons {
		detail = "none, since warpcmd needs Linux"
	}
	cfg.Step(Step{cmerr.PhaseDaemon, "daemons", time.Since(start), fmt.Sprintf("%s; b listens on %v", detail, addr)})

	for _, step := range []func(context.Context) error{a.resolve, a.resolve, a.connect, a.hear, a.write, a.read, a.disconnect} {
		if err := a.limit(ctx, step); err != nil {
			return err
		}
	}
	_, err = peer.next() // b, too, must have seen nothing wrong
	return err
}

func (cfg *Config) limit(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, cfg.Timeout)
	defer cancel()
	return step(ctx)
}

// open returns the manager for a program on a host.
func (cfg *Config) open(ctx context.Context, host string) (*cm.Manager, error) {
	if !hasDaemons {
		return cm.Open(cm.Config{})
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.Timeout)
	defer cancel()
	return client.Open(ctx, client.Config{Socket: cfg.socket(host)})
}

// active is the program on host a.
type active struct {
	*Config
	addr    netip.AddrPort
	manager *cm.Manager
	routed  bool // the route has been shown
	conn    *cm.Conn
	region  transport.Remote
}

func (a *active) resolve(ctx context.Context) error {
	start := time.Now()
	path, err := a.manager.Resolve(resolver.WithDefaultLimit(ctx), a.addr.Addr(), resolver.Query{})
	if err != nil {
		return err
	}
	elapsed := time.Since(start) - path.RouteTime
	if !a.routed {
		a.routed = true
		a.Step(Step{cmerr.PhaseRoute, "route", path.RouteTime, ui.Route(path)})
	}
	a.Step(Step{cmerr.PhaseNeighbor, "resolve", elapsed, ui.Neighbor(path)})
	return nil
}

func (a *active) connect(ctx context.Context) (err error) {
	if a.conn, err = a.manager.Dial(ctx, a.addr.String(), cm.Params{}); err != nil {
		return err
	}
	info := a.conn.Info()
	a.Step(Step{cmerr.PhaseTCP, "tcp", info.Steps.TCP, fmt.Sprintf("%v to %v", info.Local, info.Remote)})
	a.Step(Step{cmerr.PhaseHandshake, "handshake", info.Steps.Handshake, ui.Terms(info)})
	a.Step(Step{cmerr.PhaseNop, "nop", info.Steps.Nop, fmt.Sprintf("a zero-length %v tells b that it may send", info.Nop)})
	if hasDaemons {
		a.Step(Step{cmerr.PhaseDaemon, "hand-over", info.Steps.Daemon, "the socket leaves the daemon; no data crosses it"})
	}
	return a.region.UnmarshalBinary(a.conn.PrivateData())
}

func (a *active) hear(ctx context.Context) error {
	start := time.Now()
	msg, err := a.conn.RecvMessage(ctx)
	if err != nil {
		return err
	}
	a.Step(Step{cmerr.PhaseData, "send", time.Since(start), fmt.Sprintf("the passive side speaks first: %q", msg)})
	return nil
}

// write fills the first half of b's region, and read fetches the second, which
// b filled.
func (a *active) write(ctx context.Context) error {
	data := make([]byte, transferSize)
	_, _ = rand.Read(data) // never fails
	start := time.Now()
	if err := a.conn.Write(ctx, data, a.region.Slice(0, transferSize)); err != nil {
		return err
	}
	// A Read is answered only after the Write before it has been placed.
	if err := a.conn.Read(ctx, make([]byte, 1), a.region.Slice(0, 1)); err != nil {
		return err
	}
	return a.verify(ctx, 0, data, Step{cmerr.PhaseData, "write", time.Since(start), "into b's memory"})
}

func (a *active) read(ctx context.Context) error {
	data := make([]byte, transferSize)
	start := time.Now()
	if err := a.conn.Read(ctx, data, a.region.Slice(transferSize, transferSize)); err != nil {
		return err
	}
	return a.verify(ctx, 1, data, Step{cmerr.PhaseData, "read", time.Since(start), "from b's memory"})
}

// verify asks b for the digest of one half of its region, and reports s if
// that is data's.
func (a *active) verify(ctx context.Context, half byte, data []byte, s Step) error {
	if err := a.conn.Send(ctx, []byte{half}); err != nil {
		return err
	}
	theirs, err := a.conn.RecvMessage(ctx)
	if err != nil {
		return err
	}
	if ours := sha256.Sum256(data); !bytes.Equal(ours[:], theirs) {
		return cmerr.New(cmerr.Protocol, cmerr.PhaseData, "after the %s, the SHA-256 of the data is %x on a and %x on b", s.Name, ours, theirs)
	}
	s.Detail = fmt.Sprintf("%s %s; the SHA-256 digests match", ui.Size(len(data)), s.Detail)
	a.Step(s)
	return nil
}

func (a *active) disconnect(context.Context) error {
	start := time.Now()
	if err := a.conn.Close(); err != nil {
		return err
	}
	a.Step(Step{cmerr.PhaseData, "close", time.Since(start), "both sides disconnect in order"})
	return nil
}
