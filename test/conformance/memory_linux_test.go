package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"gibibyte": moveGibibyte})
	labtest.Main(m)
}

// mmap returns memory that Go did not allocate, and that the race detector
// does not watch.
func mmap(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
}

// mapped returns such memory, with a page on each side that faults if touched.
// It is unmapped when the test ends, after the QPs that are made later.
func mapped(t testing.TB, size int) []byte {
	t.Helper()
	page := unix.Getpagesize()
	all, err := mmap(page + size + page)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(all)) })
	must(t, errors.Join(unix.Mprotect(all[:page], unix.PROT_NONE), unix.Mprotect(all[page+size:], unix.PROT_NONE)))
	return all[page : page+size]
}

func TestMemoryNotFromGo(t *testing.T) {
	const size = 256 << 10
	onEachPath(t, func(t *testing.T, p path) {
		source, region, sink := mapped(t, size), mapped(t, size), mapped(t, size)
		copy(source, pattern(1, size))
		must(t, unix.Mprotect(source, unix.PROT_READ))
		a, b := pair(t, p, blocking)
		ctx, mr := bounded(t), register(t, b.pd, region, allAccess)
		must(t, a.qp.Write(ctx, source, mr.Remote()))
		must(t, a.qp.Read(ctx, sink, mr.Remote()))
		wantBytes(t, "what was read back", sink, source)

		c, err := a.qp.Do(ctx, transport.SendWR{Op: transport.FetchAdd, Remote: mr.Remote().Slice(size-8, 8)})
		if want := binary.NativeEndian.Uint64(source[size-8:]); err != nil || c.Original != want {
			t.Errorf("FetchAdd: got %#x, %v, want %#x", c.Original, err, want)
		}
	})
}

// The owner breaks the rules and stores straight into a region that is being
// read. The Read may tear, but the peer must find every CRC good.
func TestChangingMemoryUnderRead(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		small, large := mapped(t, 256<<10), mapped(t, overSocketBuffers/4)
		r := newRig(t, p)
		r.readWhileChanging(register(t, r.pd, small, allAccess), func(round byte) error {
			for i := 0; i < len(small); i += 64 {
				small[i] = round
			}
			return nil
		})

		// Here the change comes while the engine is stuck in the middle of a write.
		r.send(sp.ReadRequest{Size: uint32(len(large)), SourceSTag: register(t, r.pd, large, allAccess).Remote().STag}.Segment(r.requestMSN()))
		time.Sleep(lull)
		copy(large, junk(len(large)))
		if got := r.recv(); len(got.Payload) != len(large) {
			t.Errorf("got %v, want the whole region", got)
		}
	})
}

func TestGibibyteWithoutPrivilege(t *testing.T) {
	t.Parallel()
	self := labtest.Self(t)
	if labtest.Race() { // which would make this the slowest test of all, and sees none of its memory
		out, err := exec.CommandContext(t.Context(), labtest.Program(t, "go"), "test", "-race=false", "-count=1", "-run=^"+t.Name()+"$", ".").CombinedOutput()
		if err != nil {
			t.Errorf("without the race detector: %v\n%s", err, out)
		}
		return
	}
	must(t, self.Start(labtest.RoleCommand("gibibyte"), netlab.Caps()).Wait())
}

// moveGibibyte writes 1 GiB in one message and reads it back in another, in a
// process that has no capabilities and can lock no memory.
func moveGibibyte([]string) error {
	const size = 1 << 30
	var caps [2]unix.CapUserData
	err := errors.Join(
		unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{}),
		unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]))
	if err != nil || caps[0].Permitted|caps[1].Permitted != 0 || unix.Mlock(make([]byte, 1)) == nil {
		return errors.Join(fmt.Errorf("the process is still privileged: %+v", caps), err)
	}

	all, err := mmap(2 * size)
	if err != nil {
		return err
	}
	_ = unix.Madvise(all, unix.MADV_HUGEPAGE) // only saves time
	local, region := all[:size], all[size:]
	block := pattern(1, 1<<20-8) // every mebibyte is this, then its own offset
	for at := 0; at < size; at += 1 << 20 {
		binary.BigEndian.PutUint64(local[at+copy(local[at:], block):], uint64(at))
	}

	pd := transport.NewPD()
	mr, err1 := pd.Register(region, transport.RemoteRead|transport.RemoteWrite)
	client, err2 := transport.NewPD().NewQP(transport.QPConfig{})
	server, err3 := pd.NewQP(transport.QPConfig{})
	near, far, err4 := connect()
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	// How long this takes depends on the machine, so only a standstill fails it.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		for before := client.Stats(); ; before = client.Stats() {
			if time.Sleep(patience); client.Stats() == before {
				return
			}
		}
	}()
	err = errors.Join(
		client.Start(near, established()), server.Start(far, established()),
		client.Write(ctx, local, mr.Remote()), client.Read(ctx, nil, mr.Remote()))
	if err != nil || !bytes.Equal(region, local) {
		return errors.Join(errors.New("the Write did not arrive intact"), err)
	}
	clear(local)
	if err := client.Read(ctx, local, mr.Remote()); err != nil || !bytes.Equal(local, region) {
		return errors.Join(errors.New("the Read did not arrive intact"), err)
	}
	return nil
}

// An ended QP keeps no goroutine and no descriptor, however it ended.
func TestEndedQPsLeakNothing(t *testing.T) {
	labtest.CheckLeaks(t)
	for _, p := range []path{socketPath, streamPath} {
		for _, end := range []func(*rig){
			func(r *rig) { _ = r.qp.Close() }, // times out
			func(r *rig) { r.qp.Abort(errors.New("gave up")) },
			func(r *rig) { must(t, r.peer.Reset()) },
			func(r *rig) { r.send(sp.Write(1, 0, junk(1))) },
			func(r *rig) { r.send(sp.Send(1, nil)); r.hearNothing(); r.qp.Abort(errors.New("gave up")) },
		} {
			near, far, err := connect()
			must(t, err)
			closeAtEnd(t, far) // near is the engine's to close
			r := posting(t, nil, transport.QPConfig{CloseTimeout: lull, RecvWait: time.Hour}).scriptOn(p(near), far, established())
			end(r)
			_ = r.ended()
		}
	}
}
