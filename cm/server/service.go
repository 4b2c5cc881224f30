package server

import (
	"cmp"
	"context"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/internal/version"
	"github.com/warpcm/warpcm/resolver"
)

const (
	// pageSize keeps a page of connections, each about 1 KiB at most, within
	// any client's limit on messages.
	pageSize = 1000
	// disconnectTimeout is how long Disconnect waits for an orderly end.
	disconnectTimeout = 8 * time.Second
)

// service is the API for any language. The .proto files state each contract.
type service struct {
	pb.UnimplementedConnectionManagerServiceServer
	s *Server
}

func (v *service) Resolve(ctx context.Context, m *pb.ResolveRequest) (*pb.ResolveResponse, error) {
	var d rpc.Decoder
	q, timeout := d.Query(m), d.Timeout(m.GetTimeoutUs(), backend.DefaultSetupTimeout)
	if d.Err() != nil {
		return nil, d.Err()
	}
	const maxName = 253 // RFC 1035, section 2.3.4
	if n := len(m.GetDestination()); n == 0 || n > maxName {
		return nil, invalid("destination has %d bytes, and must be an IP address or a host name", n)
	}
	if uid := callerOf(ctx).otherUser(); uid != nil {
		q.UID, q.HasUID = *uid, true
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	addrs, err := cm.LookupHost(ctx, rpc.UnescapeName(m.GetDestination()))
	if err != nil {
		if _, _, noPort := net.SplitHostPort(m.GetDestination()); noPort == nil {
			err = withHint(err, "destination takes no port, which goes in destination_port")
		}
		return nil, err
	}
	var first error
	for i, addr := range addrs {
		ctx := ctx
		if m.GetTimeoutUs() == 0 || i < len(addrs)-1 { // a silent address must leave time for the next
			ctx = resolver.WithDefaultLimit(ctx)
		}
		path, err := v.s.backend.Resolve(ctx, addr, q)
		if err == nil {
			return &pb.ResolveResponse{Path: rpc.Path(&path), Addresses: rpc.Map(addrs, rpc.Addr)}, nil
		}
		if first = cmp.Or(first, err); ctx.Err() != nil {
			break
		}
	}
	return nil, first
}

func (v *service) Reject(ctx context.Context, m *pb.RejectRequest) (*pb.RejectResponse, error) {
	return &pb.RejectResponse{}, v.s.reject(callerOf(ctx), m)
}

func (v *service) Disconnect(ctx context.Context, m *pb.DisconnectRequest) (*pb.DisconnectResponse, error) {
	c := callerOf(ctx)
	e, st := v.s.table.find(m.GetId(), func(sc *scope) bool { return c.sees(sc.uid) })
	if e == nil {
		return nil, notFound("listener, request or connection", m.GetId())
	}
	reason := cmerr.New(cmerr.Closed, cmerr.PhaseDaemon, "user %d (process %d) asked the daemon to close it", c.uid, c.pid)
	st.stop(reason)

	// The entry may have been changing its kind, and missed that, so ask again.
	again, timeout := time.NewTicker(250*time.Millisecond), time.After(disconnectTimeout)
	defer again.Stop()
	for {
		select {
		case <-e.done:
			if e.hosted != nil { // an entry that has ended changes no more
				return &pb.DisconnectResponse{}, e.hosted.lostOutput()
			}
			return &pb.DisconnectResponse{}, nil
		case <-again.C:
			if e, st := v.s.table.find(e.id, func(*scope) bool { return true }); e != nil {
				st.stop(reason)
			}
		case <-ctx.Done():
			return nil, ended(ctx)
		case <-timeout:
			return nil, cmerr.New(cmerr.Timeout, cmerr.PhaseDaemon,
				"connection %d was asked to close and is still open after %v: its owner or its peer is not responding", e.id, disconnectTimeout)
		}
	}
}

func (v *service) ListConnections(ctx context.Context, m *pb.ListConnectionsRequest) (*pb.ListConnectionsResponse, error) {
	c := callerOf(ctx)
	page, more := v.s.table.page(c, m.GetAfterId(), pageSize)
	return &pb.ListConnectionsResponse{
		Connections: rpc.Map(page, func(r record) *pb.Connection { return r.listing(c.uid) }),
		More:        more,
	}, nil
}

func (v *service) WatchEvents(_ *pb.WatchEventsRequest, stream grpc.ServerStreamingServer[pb.WatchEventsResponse]) error {
	ctx, stop := until(stream.Context(), v.s.stopped)
	defer stop(nil)
	w := v.s.events.subscribe(callerOf(ctx))
	defer v.s.events.unsubscribe(w)

	batch := []*pb.WatchEventsResponse{{Event: pb.EventType_EVENT_TYPE_WATCHING, TimeUnixUs: time.Now().UnixMicro()}}
	for missed, ok := uint64(0), true; ok; batch, missed, ok = w.next(ctx) {
		if missed > 0 {
			batch = append(batch, &pb.WatchEventsResponse{Event: pb.EventType_EVENT_TYPE_MISSED, TimeUnixUs: time.Now().UnixMicro(), Missed: missed})
		}
		for _, m := range batch {
			if err := stream.Send(m); err != nil {
				return err
			}
		}
	}
	return ended(ctx)
}

func (v *service) ListPorts(ctx context.Context, _ *pb.ListPortsRequest) (*pb.ListPortsResponse, error) {
	return v.s.ports(ctx)
}

func (s *Server) ports(ctx context.Context) (*pb.ListPortsResponse, error) {
	ports, err := s.backend.Ports(ctx)
	return &pb.ListPortsResponse{Ports: rpc.Map(ports, rpc.Port)}, err
}

func (v *service) ListNeighbors(ctx context.Context, _ *pb.ListNeighborsRequest) (*pb.ListNeighborsResponse, error) {
	neighbors, err := v.s.backend.Neighbors(ctx)
	return &pb.ListNeighborsResponse{Neighbors: rpc.Map(neighbors, rpc.Neighbor)}, err
}

func (v *service) FlushNeighbors(ctx context.Context, m *pb.FlushNeighborsRequest) (*pb.FlushNeighborsResponse, error) {
	if c := callerOf(ctx); !c.admin {
		return nil, cmerr.New(cmerr.Permission, cmerr.PhaseDaemon,
			"user %d may not flush the cache, which all users share: only root and the daemon's own user may", c.uid)
	}
	var d rpc.Decoder
	addr := d.Addr("address", m.GetAddress())
	if d.Err() != nil {
		return nil, d.Err()
	}
	n, err := v.s.backend.FlushNeighbors(ctx, addr)
	return &pb.FlushNeighborsResponse{Flushed: int32(n)}, err
}

func (v *service) GetStatus(ctx context.Context, _ *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	caps := v.s.backend.Resolver().Capabilities()
	return &pb.GetStatusResponse{
		Pid:         int32(os.Getpid()),
		Uid:         ownUID,
		CapNetRaw:   caps.NetRaw,
		CapNetAdmin: caps.NetAdmin,
		CapChown:    caps.Chown,
		Quotas:      v.s.quotas.describe(callerOf(ctx).uid),
		Features: []pb.Feature{
			pb.Feature_FEATURE_SHARED_REGIONS, pb.Feature_FEATURE_PIPELINING, pb.Feature_FEATURE_POSTED_RECEIVES, pb.Feature_FEATURE_INSPECTION,
		},
		Version:  version.String(),
		UptimeUs: rpc.Micros(time.Since(v.s.started)),
	}, nil
}
