package rpc

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
)

const (
	// Preface starts a connection that carries descriptors, and a token follows
	// it. Its first byte tells it from HTTP/2's "PRI".
	Preface = "WARPCM1\n"
	// TokenSize is the length of that token.
	TokenSize = 16

	// maxFrame is over twice the largest hand-off, and small enough for the
	// kernel to queue in one piece.
	maxFrame   = 4096
	headerSize = 2
)

// A Passer sends and receives sockets on a Unix connection, each with a
// message. Any number of goroutines may send, and one may receive.
type Passer struct {
	*net.UnixConn
	frame [maxFrame]byte // for Receive
	oob   [64]byte

	sendMu  sync.Mutex // guards sending
	sending [maxFrame]byte
}

// Passed is a socket that has been received. It has one user at a time.
type Passed interface {
	backend.Socket
	// File returns the socket in a form that goroutines can share, in its place.
	File() *os.File
}

// Send passes a copy of socket, with m, which may be nil.
func (p *Passer) Send(m proto.Message, socket syscall.Conn) error {
	p.sendMu.Lock()
	defer p.sendMu.Unlock()
	frame, err := proto.MarshalOptions{}.MarshalAppend(p.sending[:headerSize], m)
	if err != nil {
		return err
	}
	if len(frame) > maxFrame {
		return cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "a message of %d bytes is too long to go with a socket", len(frame))
	}
	binary.BigEndian.PutUint16(frame, uint16(len(frame)-headerSize))
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	conn, err := p.SyscallConn()
	if err != nil {
		return err
	}
	// The socket is not held while this waits for room, or its Close would wait too.
	var sendErr, closed error
	err = conn.Write(func(to uintptr) bool {
		closed = raw.Control(func(fd uintptr) { sendErr = sendRights(to, frame, fd) })
		return closed != nil || !errors.Is(sendErr, syscall.EAGAIN)
	})
	return cmp.Or(err, closed, sendErr)
}

// Receive reads the next frame into m, unless that is nil, and returns its
// socket. If this process had no descriptor free, the socket is lost and nil,
// and the connection is still good. After an error it is not.
func (p *Passer) Receive(m proto.Message) (Passed, error) {
	// A read stops at the end of a message that has a descriptor.
	n, oobn, _, _, err := p.ReadMsgUnix(p.frame[:], p.oob[:])
	if err != nil {
		return nil, err
	}
	socket := takeRights(p.oob[:oobn])
	switch {
	case n == 0:
		err = io.EOF
	case n < headerSize || int(binary.BigEndian.Uint16(p.frame[:])) != n-headerSize:
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "%d bytes arrived on the descriptor connection that are not one whole frame", n)
	case m != nil:
		err = proto.Unmarshal(p.frame[headerSize:n], m)
	}
	if err != nil {
		CloseSocket(socket)
		return nil, err
	}
	return socket, nil
}

// CloseSocket closes the socket that came with a call, if one did.
func CloseSocket(s backend.Socket) {
	if s != nil {
		s.Close()
	}
}
