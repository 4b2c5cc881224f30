package server

import (
	"cmp"
	"encoding/binary"
	"net"

	"google.golang.org/protobuf/proto"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

const (
	// sharePreface starts a connection that makes a shared region; see RegisterRequest.
	sharePreface = "WARPCMR\n"
	// maxShareRequest is many times the largest RegisterRequest.
	maxShareRequest = 4096
)

// share answers the request that follows sharePreface.
func (s *Server) share(in *descriptorReader, conn *net.UnixConn, c *caller) {
	region, err := s.readShare(in, c)
	answer := &pb.ShareResponse{Result: &pb.ShareResponse_Region{Region: region}}
	if err != nil {
		s.noteRefusal(c, "Share", err)
		answer.Result = &pb.ShareResponse_Error{Error: rpc.Error(err)}
	}
	b, err := proto.Marshal(answer)
	if err == nil {
		_, err = conn.Write(b)
	}
	if err != nil && region != nil { // nobody knows of it
		_ = s.memory.remove(c.uid, region.RegionId) // its domain may have ended too
	}
}

func (s *Server) readShare(in *descriptorReader, c *caller) (*pb.RegisterResponse, error) {
	var length [2]byte
	if err := in.readFull(length[:]); err != nil {
		return nil, invalid("the length of the RegisterRequest did not arrive: %v", err)
	}
	n := binary.BigEndian.Uint16(length[:])
	if n > maxShareRequest {
		return nil, invalid("a RegisterRequest of %d bytes is announced, and the most is %d: the length is big-endian", n, maxShareRequest)
	}
	b, m := make([]byte, n), new(pb.RegisterRequest)
	if err := in.readFull(b); err != nil {
		return nil, invalid("the RegisterRequest of %d bytes did not arrive: %v", n, err)
	}
	if err := proto.Unmarshal(b, m); err != nil {
		return nil, invalid("what follows the length is no RegisterRequest: %v", err)
	}
	file, err := in.memoryFile()
	if err = cmp.Or(c.refusal, err); err != nil {
		return nil, err
	}
	return s.register(c.uid, m, file)
}
