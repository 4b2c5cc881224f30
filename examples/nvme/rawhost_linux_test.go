package main

import (
	"testing"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// A rawQueue is a host's queue that sends whatever a test tells it to.
type rawQueue struct {
	*lab
	t    testing.TB
	conn *cm.Conn
}

func (l *lab) dialRaw(request nvmf.Request, p cm.Params) (*cm.Conn, error) {
	if p.PrivateData == nil {
		p.PrivateData = request.Bytes()
	}
	return l.manager.Dial(l.ctx, l.listener.Addr().String(), p)
}

func (l *lab) raw(t testing.TB, queue, controller uint16) *rawQueue {
	t.Helper()
	conn, err := l.dialRaw(nvmf.Request{Queue: queue, RecvSize: 32, SendSize: 31, Controller: controller}, cm.Params{})
	labtest.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return &rawQueue{l, t, conn}
}

func identity(controller uint16) nvmf.ConnectData {
	return nvmf.ConnectData{HostID: nvmf.UUID{1}, Controller: controller, Subsystem: testNQN, Host: "raw"}
}

// rawController returns the admin queue and the ID of a controller that is ready.
func (l *lab) rawController(t testing.TB, keepAlive time.Duration) (*rawQueue, uint16) {
	t.Helper()
	q := l.raw(t, 0, 0)
	r := q.want(nvmf.Success, nvmf.Connect{Size: 31, KeepAlive: keepAlive}.Command(), identity(nvmf.NewController).Bytes())
	q.configure(enable)
	return q, uint16(r.Result)
}

func (l *lab) rawIO(t testing.TB, controller, queue uint16) *rawQueue {
	t.Helper()
	q := l.raw(t, queue, controller)
	q.want(nvmf.Success, nvmf.Connect{Queue: queue, Size: 31}.Command(), identity(controller).Bytes())
	return q
}

const enable = nvmf.CCEnable | nvmf.CCEntrySizes

// configure sets CC, and returns CSTS.
func (q *rawQueue) configure(cc uint64) uint64 {
	q.t.Helper()
	q.want(nvmf.Success, nvmf.Property{Offset: nvmf.PropCC, Value: cc}.Command(nvmf.FabricsPropertySet), nil)
	return q.want(nvmf.Success, nvmf.Property{Offset: nvmf.PropCSTS}.Command(nvmf.FabricsPropertyGet), nil).Result
}

// prepare gives a command valid flags, and a key for data.
func (q *rawQueue) prepare(c nvmf.Command, data []byte) nvmf.Command {
	mr, err := q.conn.QP().RegisterAt(data, transport.RemoteRead|transport.RemoteWrite, 0xffff8880_00000000)
	labtest.Check(q.t, err)
	c.Flags, c.ID = nvmf.FlagSGL, 0xf123
	c.Data = nvmf.Descriptor{Type: nvmf.KeyedInvalidate, Address: mr.Remote().Offset, Length: uint32(len(data)), Key: mr.Remote().STag}
	return c
}

// exchange sends a capsule, and returns the next response and the key that it invalidated.
func (q *rawQueue) exchange(capsule []byte) (r nvmf.Response, invalidated uint32, err error) {
	if err := q.conn.Send(q.ctx, capsule); err != nil {
		return r, 0, err
	}
	message, completion, err := q.conn.QP().RecvCompletion(q.ctx)
	if err == nil {
		r, err = nvmf.ParseResponse(message)
	}
	return r, completion.Invalidated, err
}

// want runs a command whose data goes by key, and checks its status.
func (q *rawQueue) want(status nvmf.Status, c nvmf.Command, data []byte) nvmf.Response {
	q.t.Helper()
	return q.wantExactly(status, q.prepare(c, data), nil)
}

// wantExactly is like want, but sends the command as it is.
func (q *rawQueue) wantExactly(status nvmf.Status, c nvmf.Command, inCapsule []byte) nvmf.Response {
	q.t.Helper()
	r, invalidated, err := q.exchange(append(c.Bytes(), inCapsule...))
	labtest.Check(q.t, err)
	if r.Status != status || r.ID != c.ID {
		q.t.Errorf("%+v: got %v for command %#x, want %v", c, r.Status, r.ID, status)
	}
	if r.Status == nvmf.Success && c.Data.Type == nvmf.KeyedInvalidate && c.Data.Length > 0 && invalidated != c.Data.Key {
		q.t.Errorf("%+v: the response invalidated the key %#x", c, invalidated)
	}
	return r
}
