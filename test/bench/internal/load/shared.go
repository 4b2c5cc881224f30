//go:build linux

package load

import (
	"encoding/binary"
	"io"
	"net"
	"slices"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// The Mixed, Timers and Passive workloads share one server, which takes any
// number of connections. Its peers read from its text, or have Sends echoed.

// wantsEcho is the private data of a peer that will send. For any other peer
// the server runs no goroutine.
const wantsEcho = "echo"

// openShared starts any process of such a workload.
func (e *end) openShared() (addr string, serve func() error, err error) {
	var (
		readers = slices.Repeat([]Op{Read}, e.Parallel)
		flows   []flow
	)
	switch {
	case e.Role == AsServer:
		if e.Kind == Mixed {
			e.text = newText(bulkSize)
		}
		if e.Kind == Timers {
			e.drive = e.timed(lateness)
		}
		if e.Stack == TCP {
			return e.listenNet()
		}
		return e.listenVerbs()
	case e.Role == AsPeers && e.Kind == Mixed:
		e.background.flows, err = e.openFlows(bulkSize, readers...)
	case e.Role == AsPeers:
		e.background.flows, err = e.openFlows(e.Size, Read, Send)
	case e.Kind == Mixed:
		if flows, err = e.openFlows(e.Size, e.Op); err == nil {
			e.drive = e.timed(flows[0].paced)
		}
	default:
		flows, err = e.openFlows(e.Size, readers...)
		e.drive = parallel(flows)
	}
	return "", nil, err
}

func (v *verbs) serveShared(l *cm.Listener) error {
	region, err := v.expose()
	if err != nil {
		return err
	}
	for {
		req, err := l.Next(v.ctx)
		if err != nil {
			return err
		}
		conn, err := req.Accept(v.ctx, cm.Params{PD: v.pd, PrivateData: region})
		if err != nil {
			return err
		}
		if string(conn.PrivateData()) == wantsEcho {
			go func() { v.fail(v.echoCalls(conn.QP())) }()
		}
	}
}

func (v *verbs) dialShared(op Op, d *data) (exchange, error) {
	var p cm.Params
	if op == Send {
		p.PrivateData = []byte(wantsEcho)
	}
	conn, err := v.manager.Dial(v.ctx, v.Addr, p)
	if err != nil {
		return nil, err
	}
	own := &verbs{end: &end{data: d, ctx: v.ctx}, qps: []*transport.QP{conn.QP()}}
	if op == Send {
		return func(n int64) ([]byte, error) { return own.call(conn.QP(), n) }, nil
	}
	return own.read, own.peer.UnmarshalBinary(conn.PrivateData())
}

// On raw TCP a request of requestSize bytes, which are an offset and a length,
// is answered with that part of the text.
const requestSize = 8

func (e *end) answerTCP(conn net.Conn) error {
	request := make([]byte, requestSize)
	for {
		if _, err := io.ReadFull(conn, request); err != nil {
			return err
		}
		offset, length := binary.BigEndian.Uint32(request), binary.BigEndian.Uint32(request[4:])
		if _, err := conn.Write(e.text[offset:][:length]); err != nil {
			return err
		}
	}
}

func (e *end) dialSharedTCP(_ Op, d *data) (exchange, error) {
	conn, err := net.Dial("tcp", e.Addr)
	request := make([]byte, requestSize)
	binary.BigEndian.PutUint32(request[4:], uint32(d.size))
	return func(n int64) ([]byte, error) {
		binary.BigEndian.PutUint32(request, uint32(d.textOffset(n)))
		if _, err := conn.Write(request); err != nil {
			return nil, err
		}
		_, err := io.ReadFull(conn, d.buffer(n))
		return d.buffer(n), err
	}, err
}
