package conformance

import (
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// tcpOverhead is what IPv4, TCP and its timestamps take from an MTU.
const tcpOverhead = 52

// socketsIn returns a connection over the loopback link of a host.
func socketsIn(t testing.TB, host *labtest.Host) (near, far *net.TCPConn) {
	t.Helper()
	must(t, host.Do(func() (err error) {
		near, far, err = connect()
		return err
	}))
	closeAtEnd(t, near, far)
	return near, far
}

func hostWithMTU(t testing.TB, mtu int) *labtest.Host {
	t.Helper()
	host := labtest.NewHost(t, "host")
	host.Configure(netlab.Port{Name: "lo", MTU: mtu})
	return host
}

// wantSegments has the engine send a long Write and a long Send, and checks
// that every segment of theirs but the last has a ULPDU of mulpdu bytes.
func (r *rig) wantSegments(mulpdu int) {
	r.t.Helper()
	for _, op := range []transport.Op{transport.Write, transport.Send} {
		r.post(transport.SendWR{Op: op, Buf: make([]byte, 4*mulpdu), Remote: anywhere})
		_, sizes, err := r.peer.RecvMessage()
		must(r.t, err)
		must(r.t, r.next().Err)
		if len(sizes) != 5 || slices.Min(sizes[:4]) != mulpdu || slices.Max(sizes) != mulpdu || r.qp.MULPDU() != mulpdu {
			r.t.Fatalf("%v: ULPDUs of %v bytes, and MULPDU() says %d; want %d", op, sizes, r.qp.MULPDU(), mulpdu)
		}
	}
}

// convergeOn sends small runs of data until the engine has seen the MSS that
// gives this MULPDU.
func (r *rig) convergeOn(mulpdu int) {
	r.t.Helper()
	eventually(r.t, "segments to follow the MSS", func() bool {
		r.post(transport.SendWR{Op: transport.Write, Buf: make([]byte, 2*mulpdu), Remote: anywhere})
		_, sizes, err := r.peer.RecvMessage()
		must(r.t, err)
		must(r.t, r.next().Err)
		return sizes[0] == mulpdu
	})
	r.wantSegments(mulpdu)
}

func TestMULPDU(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ mss, plain, marked int }{
		{100, 128, 128}, // the floor
		{524, 518, 510},
		{1448, 1442, 1430},
		{1451, 1442, 1430},
		{8948, 8942, 8870},
	} {
		host := hostWithMTU(t, tt.mss+tcpOverhead)
		for markers, want := range map[bool]int{false: tt.plain, true: tt.marked} {
			h := established()
			h.MarkersOut, h.MarkersIn = markers, !markers
			near, far := socketsIn(t, host)
			r := posting(t, nil, transport.QPConfig{}).scriptOn(near, far, h)
			r.wantSegments(want)

			// MULPDU binds only the sender: the largest length field is accepted.
			data := pattern(1, 60_000)
			if !h.MarkersIn {
				data = pattern(1, 0xffff-sp.UntaggedHeader)
			}
			buf := r.postRecv(1, len(data))
			r.send(sp.Send(1, data))
			r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: len(data)})
			wantBytes(t, "message", buf, data)
		}
	}
}

func TestMULPDUFollowsMSS(t *testing.T) {
	t.Parallel()
	host := hostWithMTU(t, 65536)
	near, far := socketsIn(t, host)
	r := posting(t, nil, transport.QPConfig{}).scriptOn(near, far, established())
	r.convergeOn(64768) // the MSS starts near 32 KiB and grows past the ceiling
	for _, mtu := range []int{1500, 9000, 576} {
		host.Configure(netlab.Port{Name: "lo", MTU: mtu})
		r.convergeOn(mtu - tcpOverhead - 6)
	}
}

func TestStartSetsNoDelayAndNoLinger(t *testing.T) {
	t.Parallel()
	near, far := sockets(t)
	must(t, near.SetNoDelay(false))
	must(t, near.SetLinger(60))
	twin, err := near.File()
	must(t, err)
	closeAtEnd(t, twin)
	posting(t, nil, transport.QPConfig{}).scriptOn(near, far, established())

	raw, err := twin.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		if on, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NODELAY); on == 0 {
			t.Errorf("TCP_NODELAY is off: %v", err)
		}
		if l, err := unix.GetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER); err != nil || l.Onoff != 0 {
			t.Errorf("closing would block: SO_LINGER is %v, %v", l, err)
		}
	}))
}

// Each side's socket has an MTU of its own, and a relay between them cuts the
// stream at random places. One side runs on an *os.File, as after a hand-off.
func TestModelAcrossMTUs(t *testing.T) {
	t.Parallel()
	usual := []int{576, 65520, 1280, 1500, 2044, 4092, 9000}
	runModel(t, func(t *testing.T, seed uint64, random *rand.Rand) (io.ReadWriteCloser, io.ReadWriteCloser) {
		mtus := [2]int{usual[seed%uint64(len(usual))], 576 + random.IntN(1+(65520-576)>>random.IntN(8))}
		t.Logf("MTUs %v", mtus)
		near, nearRelay := socketsIn(t, hostWithMTU(t, mtus[0]))
		far, farRelay := socketsIn(t, hostWithMTU(t, mtus[1]))
		splice(t, random, nearRelay, farRelay)
		file, err := far.File()
		must(t, err)
		must(t, far.Close())
		return near, file
	})
}
