package server

import (
	"cmp"
	"context"
	"math"

	"google.golang.org/grpc"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/transport"
)

// maxRegion is what the 16-byte form of a region can describe.
const maxRegion = min(math.MaxUint32, math.MaxInt)

func (v *service) OpenDomain(_ *pb.OpenDomainRequest, stream grpc.ServerStreamingServer[pb.OpenDomainResponse]) error {
	ctx, stop := until(stream.Context(), v.s.stopped)
	defer stop(nil)
	d := v.s.memory.openDomain(callerOf(ctx).identity)
	defer v.s.memory.closeDomain(d)
	if err := stream.Send(&pb.OpenDomainResponse{DomainId: d.id}); err != nil {
		return err
	}
	<-ctx.Done()
	return ended(ctx)
}

func (v *service) Register(ctx context.Context, m *pb.RegisterRequest) (*pb.RegisterResponse, error) {
	return v.s.register(callerOf(ctx).uid, m, nil)
}

// register makes a region: a shared one in file, unless that is nil.
func (s *Server) register(uid uint32, m *pb.RegisterRequest, file *memoryFile) (*pb.RegisterResponse, error) {
	access := rpc.AccessOf(m)
	switch {
	case m.GetLength() == 0 || m.GetLength() > maxRegion:
		return nil, invalid("length is %d, and must be from 1 to %d", m.GetLength(), uint64(maxRegion))
	case file != nil && file.size < m.GetLength():
		return nil, invalid("length is %d, but the memfd has only %d bytes", m.GetLength(), file.size)
	case file == nil && access == 0:
		return nil, invalid("no peer could reach the region: set remote_read, remote_write or remote_atomic")
	}
	d, err := s.memory.domain(uid, m.GetDomainId())
	if err != nil {
		return nil, err
	}
	registerAt := d.pd.RegisterAt
	if id := m.GetConnectionId(); id != 0 {
		_, st := s.table.find(id, func(sc *scope) bool { return sc.uid == uid })
		if st.hosted == nil {
			return nil, notFound("hosted connection", id)
		}
		if st.hosted.qp.PD() != d.pd {
			return nil, invalid("connection %d was not opened in domain %d", id, d.id)
		}
		registerAt = st.hosted.qp.RegisterAt
	}
	r, err := s.memory.add(d, m.GetLength(), regionTerms{access, m.GetConnectionId()}, file, func(b []byte) (*transport.MR, error) { return registerAt(b, access, m.GetOffset()) })
	if err != nil {
		return nil, err
	}
	remote := r.mr.Remote()
	packed, err := remote.MarshalBinary()
	return &pb.RegisterResponse{RegionId: r.id, Stag: remote.STag, Offset: remote.Offset, Length: remote.Length, PackedRegion: packed}, err
}

func (v *service) Deregister(ctx context.Context, m *pb.DeregisterRequest) (*pb.DeregisterResponse, error) {
	return &pb.DeregisterResponse{}, v.s.memory.remove(callerOf(ctx).uid, m.GetRegionId())
}

func (v *service) Load(m *pb.LoadRequest, stream grpc.ServerStreamingServer[pb.LoadResponse]) error {
	uid := callerOf(stream.Context()).uid
	r, err := v.s.memory.region(uid, m.GetRegionId(), m.GetPosition(), m.GetLength())
	if err != nil {
		return err
	}
	const dataField = 1 // of LoadResponse
	out := meterOf(stream.Context())
	parts := allowance{account: out.account, base: callBuffer + chunkOverhead, maxLoan: 2 * (maxPart + chunkOverhead)}
	for position, left := m.GetPosition(), cmp.Or(m.GetLength(), r.length-m.GetPosition()); left > 0; {
		part, err := parts.awaitChunk(stream.Context(), int(min(left, maxPart)))
		if err != nil {
			return err
		}
		// Asking anew keeps a slow client from pinning a region that was freed.
		if r, err = v.s.memory.region(uid, m.GetRegionId(), position, left); err == nil {
			_, err = r.mr.ReadAt(part.SliceBuffer, int64(position))
		}
		if err != nil {
			part.Free()
			return err
		}
		n := part.Len()
		if err := out.sendEncoded(appendLength(nil, dataField, n), part); err != nil {
			return err
		}
		position, left = position+uint64(n), left-uint64(n)
	}
	return nil
}

func (v *service) Store(ctx context.Context, m *pb.StoreRequest) (*pb.StoreResponse, error) {
	r, err := v.s.memory.region(callerOf(ctx).uid, m.GetRegionId(), m.GetPosition(), uint64(len(m.GetData())))
	if err != nil {
		return nil, err
	}
	_, err = r.mr.WriteAt(m.GetData(), int64(m.GetPosition()))
	return &pb.StoreResponse{}, err
}
