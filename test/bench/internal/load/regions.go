//go:build linux

package load

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/transport"
)

// A regionSender is the client of a stream whose QP is in the daemon, and whose
// text and ring are shared regions. It does what a [sender] does. Each operation
// has a completion, and those that are ready when it has to wait go as one batch.
type regionSender struct {
	*end
	call       openCall
	peer       transport.Remote
	textRegion uint64
	ringRegion uint64

	batch   []*pb.OpenRequest // not yet sent
	pending int               // operations without a completion, those included
	arrived int64             // messages that have been checked, here or by the server
	asked   []int64           // the counts that the server's next answers must have
}

func (e *end) dialRegions() (driver, error) {
	api, err := e.daemon()
	if err != nil {
		return nil, err
	}
	domains, err := api.OpenDomain(e.ctx, &pb.OpenDomainRequest{})
	if err != nil {
		return nil, err
	}
	domain, err := domains.Recv()
	if err != nil {
		return nil, err
	}
	s := &regionSender{end: e}
	if s.textRegion, e.text, err = share(e.Socket, domain.GetDomainId(), e.text); err != nil {
		return nil, err
	}
	if s.ringRegion, e.ring, err = share(e.Socket, domain.GetDomainId(), e.ring); err != nil {
		return nil, err
	}
	var conn *pb.Connection
	if s.call, conn, err = e.openHosted(api, &pb.OpenRequest{BatchEvents: true, QueueDepth: maxWindow}); err != nil {
		return nil, err
	}
	if err := s.peer.UnmarshalBinary(conn.GetPeer().GetPrivateData()); err != nil {
		return nil, err
	}
	switch e.Op {
	case Write:
		return e.stream(false, s.write, s.awaitArrival), nil
	case Read:
		return e.stream(false, s.read, s.awaitArrival), nil
	}
	return e.stream(true, s.send, func(count int64) error {
		s.asked = append(s.asked, count)
		return s.awaitArrival(count)
	}), nil
}

// share makes a shared region with a copy of content, as hosted.proto describes.
// Its memory stays mapped until the process ends.
func share(socket string, domain uint64, content []byte) (id uint64, memory []byte, err error) {
	fd, err := unix.MemfdCreate("bench", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return 0, nil, err
	}
	defer unix.Close(fd)
	if err := unix.Ftruncate(fd, int64(len(content))); err != nil {
		return 0, nil, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW); err != nil {
		return 0, nil, err
	}
	if memory, err = unix.Mmap(fd, 0, len(content), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return 0, nil, err
	}
	copy(memory, content)
	id, err = register(socket, fd, &pb.RegisterRequest{DomainId: domain, Length: uint64(len(content))})
	return id, memory, err
}

func register(socket string, fd int, m *pb.RegisterRequest) (id uint64, err error) {
	frame := binary.BigEndian.AppendUint16([]byte("WARPCMR\n"), uint16(proto.Size(m)))
	if frame, err = (proto.MarshalOptions{}).MarshalAppend(frame, m); err != nil {
		return 0, err
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if _, _, err := conn.WriteMsgUnix(frame, unix.UnixRights(fd), nil); err != nil {
		return 0, err
	}
	var reply pb.ShareResponse
	b, err := io.ReadAll(conn)
	if err = errors.Join(err, proto.Unmarshal(b, &reply)); err == nil && reply.GetRegion() == nil {
		err = fmt.Errorf("the daemon made no shared region: %v", reply.GetError())
	}
	return reply.GetRegion().GetRegionId(), err
}

// source names msg, which is a part of the text.
func (s *regionSender) source(msg []byte) *pb.Span {
	return &pb.Span{RegionId: s.textRegion, Position: uint64(cap(s.text) - cap(msg)), Length: uint64(len(msg))}
}

func (s *regionSender) send(_ int64, msg []byte) error {
	return s.post(&pb.OpenRequest{Operation: &pb.OpenRequest_Send{Send: &pb.Send{Span: s.source(msg)}}}, s.window)
}

func (s *regionSender) read(n int64, _ []byte) error {
	return s.post(&pb.OpenRequest{Id: uint64(n), Operation: &pb.OpenRequest_Read{Read: &pb.Read{
		Stag: s.peer.STag, Offset: s.peer.Offset + uint64(s.textOffset(n)),
		Span: &pb.Span{RegionId: s.ringRegion, Position: uint64(s.ringOffset(n)), Length: uint64(s.size)},
	}}}, s.window)
}

func (s *regionSender) write(n int64, msg []byte) error {
	if err := s.awaitArrival(n + 1 - int64(s.window)); err != nil {
		return err
	}
	write := &pb.Write{Stag: s.peer.STag, Offset: s.peer.Offset + uint64(s.ringOffset(n)), Span: s.source(msg)}
	err := s.post(&pb.OpenRequest{Operation: &pb.OpenRequest_Write{Write: write}}, maxWindow)
	if err != nil || (n+1)%s.part() != 0 {
		return err
	}
	s.asked = append(s.asked, n+1)
	return s.post(&pb.OpenRequest{Operation: &pb.OpenRequest_Send{Send: &pb.Send{}}}, maxWindow)
}

// post adds m to the batch once fewer than limit operations are pending.
func (s *regionSender) post(m *pb.OpenRequest, limit int) error {
	for s.pending >= limit {
		if err := s.reap(); err != nil {
			return err
		}
	}
	s.pending++
	s.batch = append(s.batch, m)
	return nil
}

func (s *regionSender) awaitArrival(count int64) error {
	for s.arrived < count {
		if err := s.reap(); err != nil {
			return err
		}
	}
	return nil
}

// reap sends the batch, and waits for events.
func (s *regionSender) reap() error {
	if err := s.flush(); err != nil {
		return err
	}
	event, err := nextEvent(s.call)
	if err != nil {
		return err
	}
	return s.note(event)
}

// flush sends a single operation by itself, so that one at a time pays for no batch.
func (s *regionSender) flush() error {
	if len(s.batch) == 0 {
		return nil
	}
	m := s.batch[0]
	if len(s.batch) > 1 {
		m = &pb.OpenRequest{Operation: &pb.OpenRequest_Batch{Batch: &pb.Operations{Requests: s.batch}}}
	}
	s.batch = s.batch[:0] // Send is done with it when it returns
	return s.call.Send(m)
}

func (s *regionSender) note(event *pb.OpenResponse) error {
	switch event := event.Event.(type) {
	case *pb.OpenResponse_Batch:
		for _, e := range event.Batch.GetResponses() {
			if err := s.note(e); err != nil {
				return err
			}
		}
	case *pb.OpenResponse_Message:
		if len(s.asked) == 0 {
			return errors.New("the server sent an answer too many")
		}
		s.arrived, s.asked = s.asked[0], s.asked[1:]
		return confirmed(event.Message.GetData(), s.arrived)
	case *pb.OpenResponse_Completion:
		if s.pending--; s.Op == Read {
			n := s.arrived
			if s.arrived++; event.Completion.GetId() != uint64(n) {
				return fmt.Errorf("the completion of Read %d came in place of %d", event.Completion.GetId(), n)
			}
			return s.check(n, s.buffer(n))
		}
	}
	return nil
}
