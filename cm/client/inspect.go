package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// An Inspection describes one of a daemon's connections at one moment.
type Inspection struct {
	Connection Connection
	Time       time.Time

	// Snapshot's waits are those that two samples, 250 ms apart, both had. Without
	// HasEngine it has only them and TCP's figures, as far as the kernel gives those.
	Snapshot  transport.Snapshot
	HasEngine bool

	// Stuck is 0, or how long one of the waits has seen no progress: at least a second.
	Stuck time.Duration
	// Undelivered is how many bytes wait in the daemon for a hosted connection's client.
	Undelivered int64

	Owner OwnerState
	Note  string // for people: the owner's state, and why any part is missing
}

// An OwnerState says what is wrong with the program that owns a connection, and is
// empty if nothing is. Its value is the name that JSON output uses.
type OwnerState string

// What can be wrong with a connection's owner.
const (
	OwnerStopped OwnerState = "stopped" // by a signal or a debugger
	OwnerSilent  OwnerState = "silent"  // it has not answered within 2 seconds
	OwnerTooOld  OwnerState = "too_old" // its version of warpcm cannot answer
)

var ownerStates = rpc.NewEnum[pb.OwnerState, OwnerState]("OWNER_STATE_", pb.OwnerState_name)

// Inspect describes the connections with the given ids, in that order. It leaves out
// those that have ended or that the caller cannot see. The daemon asks the owners of
// handed-off ones, and takes less than 5 seconds for each thousand whatever they do.
//
// A daemon that is too old for this gives cmerr.Invalid, as it does for
// [Admin.Regions] and [Admin.Users].
func (a *Admin) Inspect(ctx context.Context, ids ...uint64) (list []Inspection, _ error) {
	const perCall = 1000
	for batch := range slices.Chunk(ids, perCall) {
		part, err := inspect(ctx, a, func(api pb.InspectionServiceClient, d *rpc.Decoder) ([]Inspection, error) {
			m, err := api.InspectConnections(ctx, &pb.InspectConnectionsRequest{Ids: batch})
			if status.Code(err) == codes.NotFound {
				return nil, nil
			}
			return rpc.Map(m.GetInspections(), func(m *pb.Inspection) Inspection { return inspectionOf(d, m) }), err
		})
		if err != nil {
			return nil, err
		}
		list = append(list, part...)
	}
	return list, nil
}

func inspectionOf(d *rpc.Decoder, m *pb.Inspection) Inspection {
	in := Inspection{
		Connection: connectionOf(d, m.GetConnection()), Time: time.UnixMicro(m.GetTimeUnixUs()), HasEngine: m.GetEngine() != nil,
		Stuck: rpc.Duration(m.GetStuckUs()), Undelivered: m.GetUndeliveredBytes(), Owner: ownerStates.Name(m.GetOwnerState()), Note: m.GetNote(),
	}
	in.Snapshot = rpc.SnapshotOf(&pb.Snapshot{Engine: m.GetEngine(), Tcp: m.GetTcp(), Waits: rpc.Map(m.GetWaits(), (*pb.ExplainedWait).GetReason)})
	return in
}

// A Region is memory in a daemon that peers may reach. Only hosted connections have such.
type Region struct {
	ID, Domain uint64
	Connection uint64 // the only one that may reach it, or 0 if all of its domain may

	UID     uint32
	PID     int // that holds its domain; 0 if the daemon cannot see the process
	Program string
	Since   time.Time

	Length      uint64
	Access      transport.Access
	Shared      bool // its owner maps it too
	Invalidated bool // no peer reaches it any more
}

// Regions lists the hosted regions, in order of id.
func (a *Admin) Regions(ctx context.Context) ([]Region, error) {
	return inspect(ctx, a, func(api pb.InspectionServiceClient, _ *rpc.Decoder) (list []Region, _ error) {
		for after, more := uint64(0), true; more; {
			page, err := api.ListRegions(ctx, &pb.ListRegionsRequest{AfterId: after})
			if err != nil {
				return nil, err
			}
			for _, m := range page.GetRegions() {
				list, after = append(list, regionOf(m)), m.GetId()
			}
			more = page.GetMore()
		}
		return list, nil
	})
}

func regionOf(m *pb.Region) Region {
	return Region{
		ID: m.GetId(), Domain: m.GetDomainId(), Connection: m.GetConnectionId(),
		UID: m.GetUid(), PID: int(m.GetPid()), Program: m.GetProgram(), Since: time.UnixMicro(m.GetSinceUnixUs()),
		Length: m.GetLength(), Access: rpc.AccessOf(m), Shared: m.GetShared(), Invalidated: m.GetInvalidated(),
	}
}

// A User is one user of a daemon, and what it holds.
type User struct {
	UID       uint32
	Quotas    []Quota   // Used is by this user
	Processes []Process // in order of PID
}

// A Process is a client of a daemon.
type Process struct {
	PID     int // 0 stands for all of the user's processes that the daemon cannot see
	Program string
	// Holds says how much of each resource it has. Its hosted memory leaves out data on
	// its way, which counts only against its user.
	Holds map[Resource]int64
}

// Users says who fills the daemon's quotas, in order of UID.
func (a *Admin) Users(ctx context.Context) ([]User, error) {
	return inspect(ctx, a, func(api pb.InspectionServiceClient, _ *rpc.Decoder) ([]User, error) {
		m, err := api.ListClients(ctx, &pb.ListClientsRequest{})
		return rpc.Map(m.GetUsers(), func(u *pb.User) User {
			return User{UID: u.GetUid(), Quotas: rpc.Map(u.GetQuotas(), quotaOf), Processes: rpc.Map(u.GetClients(), processOf)}
		}), err
	})
}

func processOf(m *pb.Client) Process {
	p := Process{PID: int(m.GetPid()), Program: m.GetProgram(), Holds: map[Resource]int64{}}
	for _, h := range m.GetHoldings() {
		if r := resources.Name(h.GetResource()); r != "" {
			p.Holds[r] = h.GetUsed()
		}
	}
	return p
}

// inspect is invoke for the service that the first release's daemons lack.
func inspect[T any](ctx context.Context, a *Admin, call func(pb.InspectionServiceClient, *rpc.Decoder) (T, error)) (T, error) {
	tooOld := false
	v, err := invoke(ctx, a.daemon, func(ch *channel, d *rpc.Decoder) (T, error) {
		v, err := call(pb.NewInspectionServiceClient(ch), d)
		tooOld = status.Code(err) == codes.Unimplemented
		return v, err
	})
	if tooOld {
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "the daemon at %s is too old to be inspected; upgrade warpcmd and restart it: %w", a.Socket(), errors.ErrUnsupported)
	}
	return v, err
}
