// Package bench measures latency, bandwidth and the rate of connections
// against a [Server], and checks the data that it moves.
//
// The client's private data says what to measure. The server allocates only
// once it has read that, and either accepts with the description of its
// region or rejects with a sentence.
package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// A Kind is what a run measures.
type Kind string

// The measurements.
const (
	Latency   Kind = "lat"
	Bandwidth Kind = "bw"
	Connect   Kind = "connect"
)

// An Op is the operation that a run repeats.
type Op string

// The operations.
const (
	Send  Op = "send"
	Write Op = "write"
	Read  Op = "read"
)

// MaxSize is the largest message.
const MaxSize = 256 << 20

// A Plan is what both ends of a run agree on. Connect uses only Kind.
type Plan struct {
	Kind     Kind
	Op       Op
	Size     int // of each message, from 1 to MaxSize
	BusyPoll bool
}

// The request is the magic, one letter each for the kind and the operation, a
// flag for busy polling, the size in four bytes, and the client's region. The
// reply is the magic and the server's region.
const (
	magic       = "warpcm bench 1 "
	planSize    = 7
	requestSize = len(magic) + planSize + transport.RemoteSize
)

var (
	kinds = map[byte]Kind{'l': Latency, 'b': Bandwidth, 'c': Connect}
	ops   = map[byte]Op{'s': Send, 'w': Write, 'r': Read}
)

// notFromBench is the server's reason for rejecting any other client.
const notFromBench = "this is cmctl bench serve, and the request is not from cmctl bench"

// IsServer reports whether the private data of a rejection is a [Server]'s
// answer to a client that is no benchmark.
func IsServer(reason []byte) bool { return string(reason) == notFromBench }

// IdleRequest returns private data that a [Server] accepts, after which it sends
// nothing and waits for the client to close.
func IdleRequest() ([]byte, error) {
	return encodeRequest(Plan{Kind: Bandwidth, Op: Read, Size: 1}, transport.Remote{})
}

func encodeRequest(p Plan, region transport.Remote) ([]byte, error) {
	b := append([]byte(magic), p.Kind[0], 0, 0)
	if p.Op != "" {
		b[len(magic)+1] = p.Op[0]
	}
	if p.BusyPoll {
		b[len(magic)+2] = 1
	}
	return region.AppendBinary(binary.BigEndian.AppendUint32(b, uint32(p.Size)))
}

func decodeRequest(b []byte) (p Plan, region transport.Remote, err error) {
	body, ok := bytes.CutPrefix(b, []byte(magic))
	if !ok || len(b) != requestSize {
		return p, region, errors.New(notFromBench)
	}
	p.Kind = kinds[body[0]]
	if p.Kind == Connect {
		return p, region, nil
	}
	size := binary.BigEndian.Uint32(body[3:])
	if size == 0 || size > MaxSize {
		return p, region, fmt.Errorf("the size %d is not from 1 to %d", size, MaxSize)
	}
	p.Op, p.BusyPoll, p.Size = ops[body[1]], body[2] != 0, int(size)
	if p.Kind == "" || p.Op == "" {
		return p, region, errors.New("this server does not know that benchmark")
	}
	return p, region, region.UnmarshalBinary(body[planSize:])
}

func encodeReply(region transport.Remote) ([]byte, error) { return region.AppendBinary([]byte(magic)) }

func decodeReply(b []byte) (region transport.Remote, err error) {
	body, ok := bytes.CutPrefix(b, []byte(magic))
	if !ok || region.UnmarshalBinary(body) != nil {
		return region, cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "the peer accepted the connection, but it is not cmctl bench serve")
	}
	return region, nil
}

// window returns how many messages are in flight at once: enough bytes to
// fill a socket, and enough small messages to fill a system call.
func (p Plan) window() int {
	const windowBytes, most = 4 << 20, 2048
	if p.Kind == Latency {
		return 2
	}
	return min(max(windowBytes/p.Size, 2), most)
}

// buffers returns how many message buffers the server, or the client, needs
// besides the pattern.
func (p Plan) buffers(server bool) int {
	receivesStream := (p.Op == Send && server) || (p.Op == Read && !server)
	if receivesStream {
		return p.window()
	}
	return 2
}

// serverMemory returns what a run costs the server.
func (p Plan) serverMemory() int64 {
	const (
		idle   = 64 << 10 // a connection that carries no data
		active = 2 << 20  // the pattern's shifts, the queues and the engine's staging buffers
	)
	if p.Kind == Connect {
		return idle
	}
	return active + int64(1+p.buffers(true))*int64(p.Size)
}

// Message number n is the pattern, shifted by an amount that depends on n. So
// the sender fills no buffer, and yet a lost, repeated or misplaced message
// differs from the one that is due.
const (
	shifts    = 61
	shiftSize = 64 // a cache line, which keeps copies aligned
)

// A pattern is the same random bytes at both ends.
type pattern []byte

func newPattern(size int) pattern {
	p := make(pattern, size+(shifts-1)*shiftSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // never fails
	return p
}

func shift(n int64) int { return int(n%shifts) * shiftSize }

func (p pattern) message(n int64) []byte {
	return p[shift(n):][:len(p)-(shifts-1)*shiftSize]
}

// check compares all of got with message n.
func (p pattern) check(n int64, got []byte) error {
	if !bytes.Equal(got, p.message(n)) {
		return damaged(n)
	}
	return nil
}

// sample is check for a stream, where reading every byte again would measure
// the comparison. It compares one message in 16 whole, and both ends of the
// others.
func (p pattern) sample(n int64, got []byte) error {
	const edge = 64
	want := p.message(n)
	tail := len(want) - edge
	if n%16 == 0 || tail <= edge || len(got) != len(want) {
		return p.check(n, got)
	}
	if !bytes.Equal(got[:edge], want[:edge]) || !bytes.Equal(got[tail:], want[tail:]) {
		return damaged(n)
	}
	return nil
}

func damaged(n int64) error {
	return cmerr.New(cmerr.Protocol, cmerr.PhaseData, "message %d arrived with the wrong contents", n)
}
