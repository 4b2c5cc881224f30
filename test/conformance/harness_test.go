package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

const (
	// patience bounds every wait for something that must happen.
	patience = 60 * time.Second
	// lull is how long a test watches for something that must not happen.
	lull = 30 * time.Millisecond

	allAccess = transport.RemoteRead | transport.RemoteWrite | transport.RemoteAtomic

	// untouched fills fresh buffers and the guard bytes around them.
	untouched = 0xee
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got error %v, want %v", what, got, want)
	}
}

// wantCause checks that err names a Terminate, sent by the peer if remote.
func wantCause(t testing.TB, err error, cause sp.Cause, remote bool) {
	t.Helper()
	want := cmerr.Terminate{Layer: cause[0], Type: cause[1], Code: cause[2], Remote: remote}
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok || e.Code != cmerr.Terminated || e.Terminate == nil || *e.Terminate != want {
		t.Fatalf("got error %v (%#v), want Terminate %#v", err, err, want)
	}
	if !bytes.Contains([]byte(e.Message), []byte(want.String())) {
		t.Errorf("message %q does not say %q", e.Message, want)
	}
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// await returns the next value from ch.
func await[T any](t testing.TB, what string, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		t.Fatalf("%s: still waiting after %v", what, patience)
		panic("unreachable")
	}
}

// background runs f in a goroutine and returns a channel for its result.
func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s: still waiting after %v", what, patience)
		}
	}
}

// pattern returns n bytes that depend on seed and do not repeat.
func pattern(seed uint64, n int) []byte {
	b := make([]byte, n)
	var key [32]byte
	copy(key[:], fmt.Sprint(seed))
	_, _ = rand.NewChaCha8(key).Read(b) // never fails
	return b
}

// guarded returns an 8-byte aligned buffer of n untouched bytes, and fails the
// test if the bytes on either side of it have changed when the test ends. Its
// capacity runs on into the guard, as a caller's slice may.
func guarded(t testing.TB, n int) []byte {
	const guard = 64
	all := bytes.Repeat([]byte{untouched}, guard+n+guard)
	t.Cleanup(func() {
		if !pristine(all[:guard]) || !pristine(all[guard+n:]) {
			t.Errorf("guard bytes around a buffer of %d changed: %x before, %x after", n, all[:guard], all[guard+n:])
		}
	})
	return all[guard : guard+n]
}

func pristine(b []byte) bool { return bytes.Count(b, []byte{untouched}) == len(b) }

func wantBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	t.Fatalf("%s: got %d bytes, want %d; from byte %d got %.16x, want %.16x", what, len(got), len(want), i, got[i:], want[i:])
}

// contents copies a region that a peer may be using.
func contents(t testing.TB, mr *transport.MR) []byte {
	t.Helper()
	b := make([]byte, mr.Len())
	_, err := mr.ReadAt(b, 0)
	must(t, err)
	return b
}

// A registrar is a PD or a QP.
type registrar interface {
	RegisterAt(buf []byte, access transport.Access, base uint64) (*transport.MR, error)
}

func register(t testing.TB, on registrar, buf []byte, access transport.Access) *transport.MR {
	t.Helper()
	mr, err := on.RegisterAt(buf, access, 0)
	must(t, err)
	return mr
}

// A path turns a socket into what the engine is started on. The engine drives
// a socket itself, and any other stream through its Read and Write methods.
type path func(*net.TCPConn) io.ReadWriteCloser

func socketPath(c *net.TCPConn) io.ReadWriteCloser { return c }
func streamPath(c *net.TCPConn) io.ReadWriteCloser { return struct{ halfCloser }{c} }

type halfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// onEachPath runs test in parallel on a socket and on a stream that hides it.
func onEachPath(t *testing.T, test func(*testing.T, path)) {
	t.Parallel()
	for name, p := range map[string]path{"socket": socketPath, "stream": streamPath} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// sockets returns the two ends of a loopback connection.
func sockets(t testing.TB) (near, far *net.TCPConn) {
	t.Helper()
	near, far, err := connect()
	must(t, err)
	closeAtEnd(t, near, far)
	return near, far
}

func connect() (near, far *net.TCPConn, err error) {
	l, err := listen()
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	return connectTo(l)
}

func listen() (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
}

func connectTo(l net.Listener) (near, far *net.TCPConn, err error) {
	if near, err = net.DialTCP("tcp4", nil, l.Addr().(*net.TCPAddr)); err != nil {
		return nil, nil, err
	}
	far, err = l.(*net.TCPListener).AcceptTCP()
	return near, far, err
}

func closeAtEnd(t testing.TB, conns ...io.Closer) {
	t.Cleanup(func() {
		for _, c := range conns {
			_ = c.Close() // the engine or the test may have closed it already
		}
	})
}

// established is the hand-over of an ordinary connection.
func established() transport.Handover { return transport.Handover{CRC: true, IRD: 16, ORD: 16} }

// An end is a QP with its PD and, unless it is for blocking calls, its CQ.
type end struct {
	t  testing.TB
	pd *transport.PD
	cq *transport.CQ
	qp *transport.QP
}

// posting returns an unconnected QP whose two queues complete on one CQ: the
// one in config.SendCQ, or else a new one.
func posting(t testing.TB, pd *transport.PD, config transport.QPConfig) *end {
	t.Helper()
	if config.SendCQ == nil {
		config.SendCQ = transport.NewCQ(16)
	}
	config.RecvCQ = config.SendCQ
	return blocking(t, pd, config)
}

// blocking returns an unconnected QP with exactly this config. A nil pd means
// a new one.
func blocking(t testing.TB, pd *transport.PD, config transport.QPConfig) *end {
	t.Helper()
	if pd == nil {
		pd = transport.NewPD()
	}
	qp, err := pd.NewQP(config)
	must(t, err)
	t.Cleanup(func() {
		qp.Abort(errors.New("the test is over"))
		await(t, "the end of an aborted QP", qp.Done())
	})
	return &end{t: t, pd: pd, cq: config.SendCQ, qp: qp}
}

// join connects two QPs to each other.
func join(p path, a, b *end) {
	a.t.Helper()
	near, far := sockets(a.t)
	h := established()
	must(a.t, a.qp.Start(p(near), h))
	h.Passive = true
	must(a.t, b.qp.Start(p(far), h))
}

// pair returns two connected QPs that make makes with the zero config.
func pair(t testing.TB, p path, make func(testing.TB, *transport.PD, transport.QPConfig) *end) (a, b *end) {
	t.Helper()
	a, b = make(t, nil, transport.QPConfig{}), make(t, nil, transport.QPConfig{})
	join(p, a, b)
	return a, b
}

func (e *end) post(wrs ...transport.SendWR) {
	e.t.Helper()
	must(e.t, e.qp.PostSend(wrs...))
}

// postRecv posts a guarded buffer of n bytes and returns it.
func (e *end) postRecv(id uint64, n int) []byte {
	e.t.Helper()
	buf := guarded(e.t, n)
	must(e.t, e.qp.PostRecv(transport.RecvWR{ID: id, Buf: buf}))
	return buf
}

// next waits for one completion.
func (e *end) next() transport.Completion {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	var one [1]transport.Completion
	if _, err := e.cq.Wait(ctx, one[:]); err != nil {
		e.t.Fatalf("waiting for a completion: %v (the QP's error: %v)", err, e.qp.Err())
	}
	return one[0]
}

// expect waits for exactly these completions, in order. One that leaves QP nil
// is expected from e's own, and errors are matched with errors.Is.
func (e *end) expect(completions ...transport.Completion) {
	e.t.Helper()
	for _, want := range completions {
		got := e.next()
		if want.QP == nil {
			want.QP = e.qp
		}
		if want.Err != nil && errors.Is(got.Err, want.Err) {
			want.Err = got.Err
		}
		if got != want {
			e.t.Fatalf("got completion %+v, want %+v", got, want)
		}
	}
}

// expectNone checks that no completion is ready.
func (e *end) expectNone() {
	e.t.Helper()
	var one [1]transport.Completion
	if e.cq.Poll(one[:]) > 0 {
		e.t.Fatalf("unexpected completion %+v", one[0])
	}
}

// ended waits for the QP to end, and returns why it did.
func (e *end) ended() error {
	e.t.Helper()
	await(e.t, "the end of the QP", e.qp.Done())
	return e.qp.Err()
}

// A rig is a QP connected to a scripted peer.
type rig struct {
	*end
	peer            *sp.Peer
	sends, requests uint32 // the last MSN that the peer used on queues 0 and 1
}

// newRig returns a rig with one CQ and an ordinary connection.
func newRig(t testing.TB, p path) *rig {
	t.Helper()
	return posting(t, nil, transport.QPConfig{}).script(p, established())
}

// script starts the QP against a scripted peer whose state mirrors h.
func (e *end) script(p path, h transport.Handover) *rig {
	e.t.Helper()
	near, far := sockets(e.t)
	return e.scriptOn(p(near), far, h)
}

func (e *end) scriptOn(near io.ReadWriteCloser, far net.Conn, h transport.Handover) *rig {
	e.t.Helper()
	must(e.t, e.qp.Start(near, h))
	peer := sp.New(far)
	peer.Timeout = patience
	peer.In = sp.Stream{CRC: h.CRC, Markers: h.MarkersOut, Offset: uint64(h.Sent.Offset)}
	peer.Out = sp.Stream{CRC: h.CRC, Markers: h.MarkersIn, Offset: uint64(h.Received.Offset)}
	return &rig{end: e, peer: peer, sends: h.Received.Sends, requests: h.Received.Reads}
}

// sendMSN and requestMSN return the peer's next MSN on queues 0 and 1.
func (r *rig) sendMSN() uint32    { r.sends++; return r.sends }
func (r *rig) requestMSN() uint32 { r.requests++; return r.requests }

// send has the peer send segments.
func (r *rig) send(segments ...sp.Segment) {
	r.t.Helper()
	must(r.t, r.peer.Send(segments...))
}

// recv has the peer read a whole message.
func (r *rig) recv() sp.Segment {
	r.t.Helper()
	message, _, err := r.peer.RecvMessage()
	if err != nil {
		r.t.Fatalf("the peer, reading a message: %v (the QP's error: %v)", err, r.qp.Err())
	}
	return message
}

// hear has the peer read exactly these messages.
func (r *rig) hear(messages ...sp.Segment) {
	r.t.Helper()
	for _, want := range messages {
		got := r.recv()
		if !bytes.Equal(got.Header(), want.Header()) {
			r.t.Fatalf("the peer got %v, want %v (payload %.32x)", got, want, got.Payload)
		}
		wantBytes(r.t, "payload", got.Payload, want.Payload)
	}
}

// hearRead has the peer read a Read Request with this MSN.
func (r *rig) hearRead(msn uint32) sp.ReadRequest {
	r.t.Helper()
	message := r.recv()
	request, err := message.ReadRequest()
	if err != nil || message.MSN != msn {
		r.t.Fatalf("the peer got %v, want a Read Request with MSN %d: %v", message, msn, err)
	}
	return request
}

// hearNothing checks that the engine stays silent for a while.
func (r *rig) hearNothing() {
	r.t.Helper()
	must(r.t, r.peer.ExpectSilence(lull))
}

// settle returns once the engine has dealt with all that the peer has sent,
// and fails if the engine sent anything meanwhile. It uses an empty Read.
func (r *rig) settle() {
	r.t.Helper()
	probe := sp.ReadRequest{SinkSTag: 0x5e771e}
	r.send(probe.Segment(r.requestMSN()))
	r.hear(probe.Response(nil))
}

// terminated has the peer read a Terminate with one of the causes, then an
// orderly close, and checks that the QP ends with the same cause.
func (r *rig) terminated(causes ...sp.Cause) sp.Terminate {
	r.t.Helper()
	term, err := r.peer.RecvTerminate()
	if err != nil {
		r.t.Fatalf("want Terminate %v: %v (the QP's error: %v)", causes, err, r.qp.Err())
	}
	must(r.t, r.peer.Conn.Close())
	for _, cause := range causes {
		if term.Cause == cause {
			wantCause(r.t, r.ended(), cause, false)
			return term
		}
	}
	r.t.Fatalf("got Terminate %v, want %v (the QP's error: %v)", term.Cause, causes, r.ended())
	return term
}

// anywhere is a region of the scripted peer's, which checks no bounds.
var anywhere = transport.Remote{STag: 0x11223344, Offset: 0x5566778899aa0000, Length: 1 << 40}
