package client

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/grpc"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// An Admin lists, inspects, watches and closes a daemon's connections. It sees those of
// its own user; root and the daemon's own user see everyone's. It is safe for
// concurrent use.
//
// While the daemon is away, calls fail with cmerr.NoDaemon. They work again as
// soon as its socket is back.
type Admin struct{ daemon *redialer }

// OpenAdmin finds the daemon as [Open] does, with the same errors. The caller
// must close the result.
func OpenAdmin(ctx context.Context, cfg Config) (*Admin, error) {
	return search(ctx, cfg, func(ctx context.Context, socket string) (*Admin, error) {
		a := &Admin{newRedialer(socket)}
		if _, err := a.Status(ctx); err != nil {
			a.daemon.close()
			return nil, err
		}
		return a, nil
	})
}

// Socket returns the path of the daemon's socket.
func (a *Admin) Socket() string { return a.daemon.socket }

// Close ends the Admin's calls and watchers with cmerr.Closed.
func (a *Admin) Close() error {
	a.daemon.close()
	return nil
}

// Status describes a daemon.
type Status struct {
	PID          int
	UID          uint32
	Capabilities resolver.Capabilities
	Quotas       []Quota

	// These are zero for a daemon that is too old for [Admin.Inspect], [Admin.Regions]
	// and [Admin.Users], and names no programs.
	Version string
	Uptime  time.Duration
}

// A Resource is something of which each user of a daemon may hold only so much.
type Resource string

// The resources that a daemon limits.
const (
	ResourceConnections  Resource = "connections" // requests, set-ups and connections
	ResourceListeners    Resource = "listeners"
	ResourceHostedMemory Resource = "hosted_memory" // in bytes
	ResourceClients      Resource = "clients"       // gRPC connections
	ResourceCalls        Resource = "calls"         // open gRPC calls
)

// A Quota is one of a daemon's per-user limits.
type Quota struct {
	Resource    Resource // empty for one that only a newer daemon knows
	Flag        string   // the flag of warpcmd that sets it
	Limit, Used int64    // Used is by the caller's user
}

// Status describes the daemon.
func (a *Admin) Status(ctx context.Context) (Status, error) {
	return invoke(ctx, a.daemon, func(ch *channel, _ *rpc.Decoder) (Status, error) {
		m, err := ch.api.GetStatus(ctx, &pb.GetStatusRequest{})
		return Status{
			PID:          int(m.GetPid()),
			UID:          m.GetUid(),
			Capabilities: resolver.Capabilities{NetRaw: m.GetCapNetRaw(), NetAdmin: m.GetCapNetAdmin(), Chown: m.GetCapChown()},
			Quotas:       rpc.Map(m.GetQuotas(), quotaOf),
			Version:      m.GetVersion(),
			Uptime:       rpc.Duration(m.GetUptimeUs()),
		}, err
	})
}

func quotaOf(m *pb.Quota) Quota {
	return Quota{Resource: resources.Name(m.GetResource()), Flag: m.GetFlag(), Limit: m.GetLimit(), Used: m.GetUsed()}
}

// A Kind says what a [Connection] describes. Its value is the name that JSON
// output uses.
type Kind string

// The things that a daemon holds.
const (
	KindListener   Kind = "listener"
	KindRequest    Kind = "request"    // a peer's request that awaits its answer
	KindConnecting Kind = "connecting" // a connection that is being set up
	KindHosted     Kind = "hosted"     // a connection whose queue pair is in the daemon
	KindHandedOff  Kind = "handed_off" // a connection whose socket a Go program has
)

// A Connection is a listener, request or connection that a daemon knows of.
type Connection struct {
	ID    uint64 // 0 for a TCP connection that a listener dropped
	Kind  Kind
	UID   uint32    // its owner
	PID   int       // 0 if the daemon cannot see the process
	Since time.Time // when the daemon learnt of it

	// Program is the name of the process, which can choose it freely. It is empty
	// if the daemon cannot see the process.
	Program string

	Local, Remote netip.AddrPort // a listener has no Remote

	// Info holds as much as is known: for a request, the peer's side. Only the
	// owner is shown the private data.
	Info cm.Info
}

var (
	resources  = rpc.NewEnum[pb.Resource, Resource]("RESOURCE_", pb.Resource_name)
	kinds      = rpc.NewEnum[pb.Kind, Kind]("KIND_", pb.Kind_name)
	eventTypes = rpc.NewEnum[pb.EventType, EventType]("EVENT_TYPE_", pb.EventType_name)
)

func connectionOf(d *rpc.Decoder, m *pb.Connection) Connection {
	if m == nil {
		return Connection{}
	}
	link := d.Connection(m)
	in, h, peer := &link.Info, &link.Handover, &link.Info.Peer
	return Connection{
		ID: m.Id, Kind: kinds.Name(m.Kind), UID: m.Uid, PID: int(m.Pid), Since: time.UnixMicro(m.SinceUnixUs),
		Program: m.Program, Local: in.Local, Remote: in.Remote,
		Info: cm.Info{
			Local: in.Local, Remote: in.Remote, Path: in.Path, Passive: h.Passive,
			Peer: cm.Peer{
				PrivateData: peer.PrivateData, Revision: int(peer.Revision), Enhanced: peer.Enhanced,
				IRD: int(peer.IRD), ORD: int(peer.ORD), Nop: cm.Nop(mpa.NopsOf(peer)), CRC: peer.CRC, Markers: peer.Markers,
			},
			Revision: int(m.MpaRevision), FellBack: in.FellBack, Nop: cm.Nop(in.Nop),
			CRC: h.CRC, MarkersIn: h.MarkersIn, MarkersOut: h.MarkersOut, IRD: h.IRD, ORD: h.ORD,
			LargeSegments: h.LargeSegments, SYNRetries: in.SYNRetries, Steps: cm.Steps(in.Steps),
		},
	}
}

// Connections lists the listeners, requests and connections, in order of id.
func (a *Admin) Connections(ctx context.Context) ([]Connection, error) {
	return invoke(ctx, a.daemon, func(ch *channel, d *rpc.Decoder) (list []Connection, _ error) {
		for after, more := uint64(0), true; more; {
			page, err := ch.api.ListConnections(ctx, &pb.ListConnectionsRequest{AfterId: after})
			if err != nil {
				return nil, err
			}
			for _, m := range page.GetConnections() {
				list, after = append(list, connectionOf(d, m)), m.GetId()
			}
			more = page.GetMore()
		}
		return list, nil
	})
}

// Disconnect closes a listener, request or connection in order, and waits until
// it has ended. A handed-off connection is closed by its owner; if that has not
// happened within 8 seconds, the error is cmerr.Timeout. An id that the caller
// cannot see gives cmerr.Invalid.
func (a *Admin) Disconnect(ctx context.Context, id uint64) error {
	_, err := invoke(ctx, a.daemon, func(ch *channel, _ *rpc.Decoder) (*pb.DisconnectResponse, error) {
		return ch.api.Disconnect(ctx, &pb.DisconnectRequest{Id: id})
	})
	return err
}

// An EventType says what happened. Its value is the name that JSON output uses.
type EventType string

// The things that happen in a daemon.
const (
	EventListening      EventType = "listening"
	EventListenerClosed EventType = "listener_closed"
	EventRequest        EventType = "request"
	EventEstablished    EventType = "established"
	EventFailed         EventType = "failed"       // a set-up failed, or a request was rejected or expired
	EventDisconnected   EventType = "disconnected" // an established connection ended
	EventPortAdded      EventType = "port_added"
	EventPortChanged    EventType = "port_changed"
	EventPortRemoved    EventType = "port_removed"
	EventMissed         EventType = "missed" // the watcher fell behind, and events were dropped here
)

// An Event is something that happened in a daemon.
type Event struct {
	Type       EventType
	Time       time.Time
	Connection Connection   // what it happened to, unless that is a port
	Err        error        // why it failed, or why its end was not orderly; a *cmerr.Error
	Port       routing.Port // for the port events
	Missed     uint64       // for EventMissed, how many
}

// A Watcher yields a daemon's events. One that falls thousands of events behind
// slows nobody, and gets an [EventMissed].
type Watcher struct {
	ctx     context.Context
	channel *channel
	stream  grpc.ServerStreamingClient[pb.WatchEventsResponse]
}

// Watch returns a watcher that gets everything from now on. It lasts until ctx
// ends or the Admin is closed. The daemon has 10 seconds to confirm the watch.
func (a *Admin) Watch(ctx context.Context) (*Watcher, error) {
	ch, release, err := a.daemon.acquire(ctx)
	if err != nil {
		return nil, err
	}
	streamCtx, cancel := context.WithCancel(ctx)
	// gRPC calls it once the stream has ended, for whatever reason, and perhaps during Close.
	finished := grpc.OnFinish(func(error) { cancel(); go release() })
	patience := time.AfterFunc(callTimeout, cancel)
	stream, err := ch.api.WatchEvents(streamCtx, &pb.WatchEventsRequest{}, finished)
	if err == nil {
		_, err = stream.Recv() // which says that the watch is in place
	}
	if !patience.Stop() {
		release()
		return nil, ch.gaveUp(context.DeadlineExceeded)
	}
	if err != nil {
		cancel()
		release()
		return nil, ch.explain(ctx, err)
	}
	return &Watcher{ctx: ctx, channel: ch, stream: stream}, nil
}

// Next waits for an event. Its errors are final; if the daemon has gone, the
// error is cmerr.NoDaemon, and a new Watch follows the next daemon. Only one
// goroutine may call it at a time.
func (w *Watcher) Next() (Event, error) {
	m, err := w.stream.Recv()
	if err != nil {
		return Event{}, w.channel.explain(w.ctx, err)
	}
	var d rpc.Decoder
	return decoded(w.channel, &d, Event{
		Type:       eventTypes.Name(m.GetEvent()),
		Time:       time.UnixMicro(m.GetTimeUnixUs()),
		Connection: connectionOf(&d, m.GetConnection()),
		Err:        rpc.ErrorOf(m.GetError()),
		Port:       d.Port(m.GetPort()),
		Missed:     m.GetMissed(),
	})
}
