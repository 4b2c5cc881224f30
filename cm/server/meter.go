package server

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// callBuffer is what any call may hold in each direction without asking its user's quota.
const callBuffer = 8 << 10

// A meter is a call's stream. It counts each request from before gRPC takes its bytes,
// and each response until gRPC has written it, which may be after the handler has returned.
type meter struct {
	grpc.ServerStream
	ctx     context.Context
	account account
	oneShot bool // the method takes one request

	requests, responses allowance

	mu      sync.Mutex          // guards the fields below
	request [2]hold             // the latest from RecvMsg: its bytes, and what decoding adds
	queued  map[*chunk]struct{} // in gRPC's hands
	ended   bool                // the handler has returned
	onIdle  []func()            // due once it has, and nothing is queued
}

type meterKey struct{}

func newMeter(ss grpc.ServerStream, a account, oneShot bool) *meter {
	m := &meter{ServerStream: ss, account: a, oneShot: oneShot, queued: map[*chunk]struct{}{}}
	m.ctx = context.WithValue(ss.Context(), meterKey{}, m)
	m.requests = allowance{account: a, base: callBuffer}
	m.responses = allowance{account: a, base: callBuffer}
	return m
}

func meterOf(ctx context.Context) *meter { return ctx.Value(meterKey{}).(*meter) }

// Context implements grpc.ServerStream.
func (m *meter) Context() context.Context { return m.ctx }

// SendMsg implements grpc.ServerStream.
func (m *meter) SendMsg(v any) error {
	message := v.(proto.Message)
	size := proto.Size(message)
	h, err := m.responses.need(m.ctx, size+chunkOverhead)
	if err != nil {
		return err
	}
	b, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(make([]byte, 0, size), message)
	if err != nil {
		h.release()
		return err
	}
	return m.send(newChunk(b, h))
}

// sendEncoded sends a copy of head, and then the chunks, as one message. It takes them over.
func (m *meter) sendEncoded(head []byte, data ...*chunk) error {
	h, err := m.responses.need(m.ctx, len(head)+chunkOverhead)
	if err != nil {
		freeChunks(data)
		return err
	}
	return m.send(append([]*chunk{newChunk(append([]byte(nil), head...), h)}, data...)...)
}

// appendLength begins a field that is a message or bytes.
func appendLength(b []byte, field protowire.Number, n int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(n))
}

func freeChunks(chunks []*chunk) {
	for _, c := range chunks {
		c.Free()
	}
}

func (m *meter) send(chunks ...*chunk) error {
	message := make(mem.BufferSlice, len(chunks))
	m.mu.Lock()
	for i, c := range chunks {
		c.meter, m.queued[c], message[i] = m, struct{}{}, c
	}
	m.mu.Unlock()
	err := m.ServerStream.SendMsg(message)
	m.mu.Lock()
	late := m.ended
	m.mu.Unlock()
	if late || err != nil { // gRPC may drop the message without a word
		for _, c := range chunks {
			m.forget(c)
		}
	}
	return err
}

// forget stops counting a chunk that has been sent. It may be called again.
func (m *meter) forget(c *chunk) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.hold.release()
	delete(m.queued, c)
	m.checkIdle()
}

// forgetAll follows the end of the stream, which drops what is queued.
func (m *meter) forgetAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for c := range m.queued {
		c.hold.release()
	}
	clear(m.queued)
	m.checkIdle()
}

func (m *meter) checkIdle() {
	if m.ended && len(m.queued) == 0 {
		for _, f := range m.onIdle {
			f()
		}
		m.onIdle = nil
	}
}

// charge counts n of r against the user for as long as the call holds any memory.
func (m *meter) charge(r resource, n uint64) error {
	q, uid := m.account.quotas, m.account.uid
	if err := q.take(uid, r, n); err != nil {
		return err
	}
	held := &callerOf(m.ctx).held[r]
	held.Add(int64(n))
	m.whenIdle(func() { q.give(uid, r, n); held.Add(-int64(n)) })
	return nil
}

// undelivered returns how many bytes of responses gRPC has yet to write.
func (m *meter) undelivered() (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for c := range m.queued {
		n += c.Len()
	}
	return n
}

// whenIdle has f called once the handler has returned and gRPC holds none of its responses.
func (m *meter) whenIdle(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.onIdle = append(m.onIdle, f)
}

// end follows the handler's return. connected ends with the client's connection.
func (m *meter) end(connected context.Context) {
	canceled := m.ctx.Err() != nil
	m.mu.Lock()
	m.ended = true
	m.releaseRequestLocked()
	if !canceled && len(m.queued) > 0 {
		stop := context.AfterFunc(connected, m.forgetAll)
		m.onIdle = append(m.onIdle, func() { stop() })
		m.mu.Unlock()
		return
	}
	m.mu.Unlock()
	m.forgetAll()
}
