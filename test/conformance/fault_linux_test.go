package conformance

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// mappedFile returns a shared mapping of size bytes, and the function that cuts its
// file down to the first page.
func mappedFile(t testing.TB, size int) (memory []byte, truncate func()) {
	f, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	closeAtEnd(t, f)
	must(t, f.Truncate(int64(size)))
	memory, err = unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	return memory, func() { must(t, f.Truncate(int64(unix.Getpagesize()))) }
}

func TestUnusableMemoryIsRefused(t *testing.T) {
	t.Parallel()
	page, pd := unix.Getpagesize(), transport.NewPD()
	protected := func(first, pages, rights int) []byte {
		b := mapped(t, 3*page)
		must(t, unix.Mprotect(b[first*page:][:pages*page], rights))
		return b
	}
	short, truncate := mappedFile(t, 3*page)
	truncate()
	for name, tt := range map[string]struct {
		memory  []byte
		refused transport.Access
	}{
		"read-only":           {protected(0, 3, unix.PROT_READ), transport.RemoteWrite | transport.RemoteAtomic},
		"one read-only byte":  {protected(0, 1, unix.PROT_READ)[1:2], transport.RemoteWrite | transport.RemoteAtomic},
		"a read-only tail":    {protected(2, 1, unix.PROT_READ), transport.RemoteWrite | transport.RemoteAtomic},
		"no access":           {protected(0, 3, unix.PROT_NONE), allAccess},
		"past the file's end": {short, allAccess},
	} {
		for _, access := range []transport.Access{transport.RemoteRead, transport.RemoteWrite, transport.RemoteAtomic} {
			mr := register(t, pd, make([]byte, 1), access)
			_, registerErr := pd.Register(tt.memory, access)
			_, rekeyErr := mr.Rekey(tt.memory)
			for _, err := range []error{registerErr, rekeyErr} {
				if refused := errors.Is(err, cmerr.Invalid); refused != (tt.refused&access != 0) {
					t.Errorf("%s, with rights %#x: %v", name, access, err)
				}
			}
		}
	}
}

// Each case has a's memory fault, in a region or a local buffer.
func TestMemoryFaultEndsOneConnection(t *testing.T) {
	const size = 512 << 10
	do := func(e *end, wr transport.SendWR) { _, _ = e.qp.Do(bounded(e.t), wr) } // the ends are checked below
	onEachPath(t, func(t *testing.T, p path) {
		for name, access := range map[string]func(a, b *end, memory []byte, ours, theirs transport.Remote){
			"PeerReads": func(_, b *end, _ []byte, ours, _ transport.Remote) {
				do(b, transport.SendWR{Op: transport.Read, Buf: make([]byte, size), Remote: ours})
			},
			"PeerWrites": func(_, b *end, _ []byte, ours, _ transport.Remote) {
				do(b, transport.SendWR{Op: transport.Write, Buf: make([]byte, size), Remote: ours})
			},
			"PeerAdds": func(_, b *end, _ []byte, ours, _ transport.Remote) {
				do(b, transport.SendWR{Op: transport.FetchAdd, Remote: ours.Slice(size-8, 8)})
			},
			"Send":      func(a, _ *end, memory []byte, _, _ transport.Remote) { do(a, transport.SendWR{Buf: memory}) },
			"ShortSend": func(a, _ *end, memory []byte, _, _ transport.Remote) { do(a, transport.SendWR{Buf: memory[size-1:]}) },
			"Read": func(a, _ *end, memory []byte, _, theirs transport.Remote) {
				do(a, transport.SendWR{Op: transport.Read, Buf: memory, Remote: theirs})
			},
			"Recv": func(a, b *end, memory []byte, _, _ transport.Remote) {
				received := background(func() error { _, err := a.qp.Recv(bounded(a.t), memory); return err })
				do(b, transport.SendWR{Buf: make([]byte, size)})
				wantErr(a.t, "Recv", <-received, cmerr.Terminated)
			},
			"RecvOfAHeldMessage": func(a, b *end, memory []byte, _, _ transport.Remote) {
				do(b, transport.SendWR{Buf: make([]byte, size)})
				eventually(a.t, "the message to arrive", func() bool { return a.qp.Stats().Received.Sends == 1 })
				_, err := a.qp.Recv(bounded(a.t), memory)
				wantErr(a.t, "Recv", err, cmerr.Terminated)
			},
		} {
			t.Run(name, func(t *testing.T) {
				memory, truncate := mappedFile(t, size)
				a, b := pair(t, p, blocking)
				mr := register(t, a.pd, memory, allAccess)
				truncate()
				access(a, b, memory, mr.Remote(), register(t, b.pd, make([]byte, size), allAccess).Remote())
				wantCause(t, a.ended(), [3]byte{0, 2, 7}, false)
				wantCause(t, b.ended(), [3]byte{0, 2, 7}, true)
				if !strings.Contains(a.ended().Error(), "memory fault") {
					t.Errorf("%q does not name the fault", a.ended())
				}

				// The region is not left locked, and its sound page serves another connection.
				c, d := blocking(t, a.pd, transport.QPConfig{}), blocking(t, nil, transport.QPConfig{})
				join(p, c, d)
				_, err := d.qp.Do(bounded(t), transport.SendWR{Op: transport.FetchAdd, Remote: mr.Remote()})
				must(t, err)
			})
		}
	})
}

func TestFaultInTheCallersOwnCopyIsAnError(t *testing.T) {
	t.Parallel()
	memory, truncate := mappedFile(t, 1<<20)
	e := posting(t, nil, transport.QPConfig{})
	mr := register(t, e.pd, memory, allAccess)
	truncate()
	for _, size := range []int{8, len(memory)} {
		_, err := mr.ReadAt(make([]byte, size), int64(len(memory)-size))
		wantErr(t, "ReadAt", err, cmerr.Invalid)
		_, err = mr.WriteAt(make([]byte, size), int64(len(memory)-size))
		wantErr(t, "WriteAt", err, cmerr.Invalid)
	}
	wantErr(t, "an inline post", e.qp.PostSend(transport.SendWR{Flags: transport.Inline, Buf: memory[len(memory)-8:]}), cmerr.Invalid)
}

// The messages before the fault arrive whole, with their CRCs.
func TestMemoryFaultAmidShortSends(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		page := unix.Getpagesize()
		memory, truncate := mappedFile(t, 2*page)
		truncate()
		sound, lost := memory[:8], memory[page:][:8]

		t.Run("Sending", func(t *testing.T) {
			r := newRig(t, p)
			must(t, r.qp.PostSend([]transport.SendWR{{Buf: sound}, {Buf: sound}, {Buf: sound}, {Buf: lost}, {Buf: sound}}...))
			for msn := range uint32(3) {
				wantBytes(t, "a segment", r.recv().Bytes(), sp.Send(msn+1, sound).Bytes())
			}
			r.terminated(sp.Cause{0, 2, 7})
		})
		t.Run("Receiving", func(t *testing.T) {
			r := newRig(t, p)
			var stream []byte
			for i, buf := range [][]byte{make([]byte, 8), make([]byte, 8), lost, make([]byte, 8)} {
				must(t, r.qp.PostRecv(transport.RecvWR{Buf: buf}))
				stream = append(stream, r.peer.Out.Encode(sp.Send(uint32(i+1), sound).Bytes(), sp.Damage{})...)
			}
			must(t, r.peer.SendRaw(stream))
			r.terminated(sp.Cause{0, 2, 7})
			if got := r.qp.Stats().Received.Sends; got != 2 {
				t.Errorf("%d Sends were received, want 2", got)
			}
		})
	})
}
