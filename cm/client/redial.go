package client

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"google.golang.org/grpc/connectivity"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/internal/namespace"
)

// A redialer gives each call a channel to the daemon that has the socket now.
// Left to itself, gRPC would fail calls until its back-off had passed, which
// takes up to two minutes, and would stay with a daemon that is still stopping.
type redialer struct {
	socket string
	netns  *namespace.Namespace // from which every channel is made

	mu     sync.Mutex       // guards the fields below; dialing a Unix socket never waits
	latest *channel         // or nil
	file   fs.FileInfo      // the socket that latest was made to, or nil
	calls  map[*channel]int // how many use each open channel; nil once closed
}

func newRedialer(socket string) *redialer {
	return &redialer{socket: socket, netns: namespace.Current(), calls: map[*channel]int{}}
}

// acquire returns the channel for a call, and a function to call when that has ended.
func (r *redialer) acquire(ctx context.Context) (_ *channel, release func(), _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls == nil {
		return nil, nil, closedError(r.socket)
	}
	file, _ := os.Stat(r.socket) // a daemon that is stopping has none, and still answers
	if r.latest == nil || r.latest.broken() || file != nil && !sameSocket(file, r.file) {
		if err := r.redial(ctx); err != nil {
			return nil, nil, err
		}
		r.file = file
	}
	ch := r.latest
	r.calls[ch]++
	return ch, sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.calls != nil {
			r.calls[ch]--
			r.closeIfUnused(ch)
		}
	}), nil
}

func (r *redialer) redial(ctx context.Context) error {
	old := r.latest
	if r.latest = nil; old != nil {
		r.closeIfUnused(old)
	}
	return dialFrom(r.netns, r.socket, func() (err error) { r.latest, err = openChannel(ctx, r.socket); return err })
}

func (r *redialer) closeIfUnused(ch *channel) {
	if ch != r.latest && r.calls[ch] == 0 {
		delete(r.calls, ch)
		ch.close()
	}
}

// close ends every call.
func (r *redialer) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls == nil {
		return
	}
	for ch := range r.calls {
		ch.close()
	}
	r.calls = nil
	r.netns.Close()
}

// sameSocket looks at the time too, since a new file may get the old one's inode.
func sameSocket(a, b fs.FileInfo) bool {
	return b != nil && os.SameFile(a, b) && a.ModTime().Equal(b.ModTime())
}

// broken reports whether the connection that the channel began with is of no more use.
func (c *channel) broken() bool {
	taken := c.first.Load() == nil // before the state, which is idle until then too
	state := c.GetState()
	return taken && (state == connectivity.Idle || state == connectivity.TransientFailure)
}

// dialFrom runs dial in netns, because a daemon serves only callers in its own.
func dialFrom(netns *namespace.Namespace, socket string, dial func() error) error {
	err := netns.Do(dial)
	if _, ours := errors.AsType[*cmerr.Error](err); err != nil && !ours {
		return cmerr.Wrap(err, cmerr.PhaseDaemon, "cannot reach the daemon at %s", socket)
	}
	return err
}

// invoke makes a unary call, and decodes its reply.
func invoke[T any](ctx context.Context, r *redialer, call func(*channel, *rpc.Decoder) (T, error)) (v T, err error) {
	ch, release, err := r.acquire(ctx)
	if err != nil {
		return v, err
	}
	defer release()
	var d rpc.Decoder
	result, err := call(ch, &d)
	if err != nil {
		return v, ch.explain(ctx, err)
	}
	return decoded(ch, &d, result)
}
