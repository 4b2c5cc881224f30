package poll

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// detach spins on r until its socket has left the busy set.
func detach(t *testing.T, r *reader) {
	b := &r.socket.poller.busy
	for end := time.Now().Add(labtest.Patience); b.detached.socket.Load() != r.socket; r.socket.ReadBySpinner() {
		if Spin(); time.Now().After(end) {
			t.Fatal("the socket stays in the set")
		}
	}
}

func TestInputOnADetachedSocketIsNotMissed(t *testing.T) {
	for name, then := range map[string]func(own, other *reader){
		"the spinner vanishes": func(_, _ *reader) {},
		"it stops":             func(_, _ *reader) { StopSpinning() },
		"it turns to another socket": func(own, other *reader) {
			for end := time.Now().Add(labtest.Patience); !own.got.IsSet() && time.Now().Before(end); Spin() {
				other.socket.ReadBySpinner()
			}
			if !own.got.IsSet() {
				t.Error("the first socket gets no turn while the spinning lasts")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			own, other := serve(t, new(reader), Busy), serve(t, new(reader), Busy)
			detach(t, own)
			own.send(t)
			then(own, other)
			eventually(t, "the input", own.got.IsSet)
		})
	}
}

func TestWatchingPutsADetachedSocketBack(t *testing.T) {
	r := serve(t, new(reader), Busy)
	detach(t, r)
	r.socket.Watch(true)
	if err := r.socket.set.control(unix.EPOLL_CTL_ADD, r.socket.fd, 0, r.socket.id); !errors.Is(err, unix.EEXIST) {
		t.Errorf("adding it again gave %v", err)
	}
}

// Its descriptor may be another socket's by the time that the lease ends.
func TestClosedSocketIsNotPutBack(t *testing.T) {
	serve(t, new(reader), Busy) // keeps the poller
	r := serve(t, new(reader), Busy)
	detach(t, r)
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	labtest.Check(t, r.socket.Close())
	if r.socket.poller.busy.detached.socket.Load() != nil {
		t.Error("it is still to be put back")
	}
}

func TestSocketThatCannotBePutBackGetsTurns(t *testing.T) {
	r := serve(t, new(reader), Busy)
	b := &r.socket.poller.busy
	// While the descriptor is in the set under another id, adding it fails.
	const nobody = 1 << 30
	eventually(t, "a gap in the set", func() bool {
		detach(t, r)
		return b.set.control(unix.EPOLL_CTL_ADD, r.socket.fd, unix.EPOLLET, nobody) == nil
	})
	for range 3 {
		r.send(t)
		eventually(t, "the input", r.got.IsSet)
	}
	labtest.Check(t, b.set.control(unix.EPOLL_CTL_DEL, r.socket.fd, 0, 0))
	eventually(t, "its return", func() bool { return b.detached.socket.Load() == nil })
}
