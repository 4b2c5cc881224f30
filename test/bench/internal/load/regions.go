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
// text and ring are shared regions. It does what a [sender] does, but sends its
// operations in batches, each half of what it keeps in flight, and asks only for the
// last one's completion.
type regionSender struct {
	*end
	call       openCall
	peer       transport.Remote
	textRegion uint64
	ringRegion uint64

	requests          []request         // used again for each batch
	batch             []*pb.OpenRequest // not yet sent
	posted, completed uint64            // operations, whose ids count from 1
	arrived           int64             // messages that have been checked, here or by the server
	asked             []int64           // the counts that the server's next answers must have
}

// Completions come by a round trip through gRPC, so it keeps sendWindows windows of Sends in
// flight. Those need no more buffers, here or in the server.
const (
	sendWindows = 4
	queueDepth  = sendWindows * maxWindow
)

// A request has the parts of an OpenRequest of any kind.
type request struct {
	pb.OpenRequest
	span  pb.Span
	send  pb.Send
	write pb.Write
	read  pb.Read

	isSend  pb.OpenRequest_Send
	isWrite pb.OpenRequest_Write
	isRead  pb.OpenRequest_Read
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
	s := &regionSender{end: e, requests: make([]request, queueDepth)}
	if s.textRegion, e.text, err = share(e.Socket, domain.GetDomainId(), e.text); err != nil {
		return nil, err
	}
	if s.ringRegion, e.ring, err = share(e.Socket, domain.GetDomainId(), e.ring); err != nil {
		return nil, err
	}
	var conn *pb.Connection
	if s.call, conn, err = e.openHosted(api, &pb.OpenRequest{BatchEvents: true, QueueDepth: queueDepth}); err != nil {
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

// next returns the request to fill, once fewer than limit operations are pending.
func (s *regionSender) next(limit int) (*request, error) {
	for s.posted-s.completed >= uint64(limit) {
		if err := s.reap(); err != nil {
			return nil, err
		}
	}
	r := &s.requests[len(s.batch)]
	s.posted++
	r.Id, r.Unsignaled, s.batch = s.posted, true, append(s.batch, &r.OpenRequest)
	return r, nil
}

// at returns the request's span, set to n bytes of a region.
func (r *request) at(region uint64, position, n int) *pb.Span {
	r.span.RegionId, r.span.Position, r.span.Length = region, uint64(position), uint64(n)
	return &r.span
}

// source names msg, which is a part of the text.
func (s *regionSender) source(r *request, msg []byte) *pb.Span {
	return r.at(s.textRegion, cap(s.text)-cap(msg), len(msg))
}

func (s *regionSender) send(_ int64, msg []byte) error {
	r, err := s.next(sendWindows * s.window)
	if err != nil {
		return err
	}
	r.Operation, r.isSend.Send, r.send.Span = &r.isSend, &r.send, s.source(r, msg)
	return s.flushHalf(sendWindows * s.window)
}

func (s *regionSender) read(n int64, _ []byte) error {
	r, err := s.next(s.window)
	if err != nil {
		return err
	}
	r.Operation, r.isRead.Read, r.read.Span = &r.isRead, &r.read, r.at(s.ringRegion, s.ringOffset(n), s.size)
	r.read.Stag, r.read.Offset = s.peer.STag, s.peer.Offset+uint64(s.textOffset(n))
	return s.flushHalf(s.window)
}

// write needs a completion only now and then, since the server's answers free the ring.
func (s *regionSender) write(n int64, msg []byte) error {
	if err := s.awaitArrival(n + 1 - int64(s.window)); err != nil {
		return err
	}
	r, err := s.next(maxWindow)
	if err != nil {
		return err
	}
	r.Operation, r.isWrite.Write, r.write.Span = &r.isWrite, &r.write, s.source(r, msg)
	r.write.Stag, r.write.Offset = s.peer.STag, s.peer.Offset+uint64(s.ringOffset(n))
	if (n+1)%s.part() != 0 {
		return nil
	}
	s.asked = append(s.asked, n+1)
	if r, err = s.next(maxWindow); err != nil {
		return err
	}
	r.Operation, r.isSend.Send = &r.isSend, &r.send
	return nil
}

func (s *regionSender) flushHalf(inFlight int) error {
	if len(s.batch) < inFlight/2 {
		return nil
	}
	return s.flush()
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
	s.batch[len(s.batch)-1].Unsignaled = s.Op == Write && s.posted-s.completed < maxWindow/2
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
		id := event.Completion.GetId()
		if id <= s.completed || id > s.posted {
			return fmt.Errorf("the completion of operation %d came after that of %d, of %d", id, s.completed, s.posted)
		}
		for s.completed = id; s.Op == Read && s.arrived < int64(id); s.arrived++ {
			if err := s.check(s.arrived, s.buffer(s.arrived)); err != nil {
				return err
			}
		}
	}
	return nil
}
