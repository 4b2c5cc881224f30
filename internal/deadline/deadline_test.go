package deadline

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const patience = 30 * time.Second

type expirer func()

func (f expirer) Expire() { f() }

type signal chan struct{}

func (s signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func await(t *testing.T, ch <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-ch:
	case <-time.After(patience):
		t.Fatal("no sign of ", what)
	}
}

func TestTimersExpireOnceAndNeverEarly(t *testing.T) {
	var (
		timers  [300]Timer
		counts  [len(timers)]atomic.Int32
		running sync.WaitGroup
	)
	for i := range timers {
		timers[i].Start(math.MaxInt64-time.Duration(i), expirer(func() { t.Error("a replaced or stopped timer expired") }))
	}
	for _, i := range rand.Perm(len(timers)) {
		if i%3 == 0 {
			timers[i].Stop()
			continue
		}
		d, start := rand.N(20*time.Millisecond)-time.Millisecond, Now()
		running.Add(1)
		timers[i].Start(d, expirer(func() {
			defer running.Done()
			if counts[i].Add(1) != 1 || Now()-start < d {
				t.Errorf("timer %d of %v: expiry %d after %v", i, d, counts[i].Load(), Now()-start)
			}
		}))
	}
	done := make(signal, 1)
	go func() { running.Wait(); done.Wake() }()
	await(t, done, "the last timer")
	schedule.mu.Lock()
	defer schedule.mu.Unlock()
	if n := len(schedule.timers); n != 0 {
		t.Errorf("%d timers are left", n)
	}
}

func TestATimerOutlastsAnEarlierOneThatWasStopped(t *testing.T) {
	var early, late Timer
	done := make(signal, 1)
	early.Start(time.Millisecond, expirer(func() {}))
	late.Start(10*time.Millisecond, expirer(done.Wake))
	early.Stop()
	await(t, done, "the later timer")
}

// Whatever ends a context, and whether or not its channel was needed before, it
// looks like one of the standard library's.
func TestContextEndsLikeTheStandardOne(t *testing.T) {
	own, parents := errors.New("own"), errors.New("the parent's")
	for name, c := range map[string]struct {
		limit      time.Duration
		end        func(cancel, cancelParent func(error))
		err, cause error
	}{
		"cancelled":        {time.Hour, func(c, _ func(error)) { c(nil) }, context.Canceled, context.Canceled},
		"cancelled twice":  {0, func(c, _ func(error)) { c(own); c(parents) }, context.Canceled, own},
		"before a parent":  {time.Hour, func(c, p func(error)) { c(own); p(parents) }, context.Canceled, own},
		"after its parent": {time.Hour, func(c, p func(error)) { p(parents); c(own) }, context.Canceled, parents},
		"expired":          {time.Millisecond, func(_, _ func(error)) {}, context.DeadlineExceeded, context.DeadlineExceeded},
	} {
		for _, childFirst := range []bool{false, true} {
			type key struct{}
			parent, cancelParent := context.WithCancelCause(context.WithValue(t.Context(), key{}, name))
			var ctx Context
			ctx.Begin(parent, c.limit)
			woken := make(signal, 1)
			if base := Follow(&ctx, woken); base != parent {
				t.Fatalf("%s: Follow returned %v", name, base)
			}
			child, cancelChild := parent, context.CancelFunc(nil)
			if childFirst {
				child, cancelChild = context.WithCancel(&ctx)
			}
			c.end(ctx.Cancel, cancelParent)
			if ctx.Err() == nil {
				await(t, woken, name)
			}
			if !childFirst {
				child, cancelChild = context.WithCancel(&ctx)
			}
			for _, ended := range []context.Context{&ctx, child} {
				await(t, ended.Done(), name)
				if err, cause := ended.Err(), context.Cause(ended); !errors.Is(err, c.err) || !errors.Is(cause, c.cause) || ended.Value(key{}) != name {
					t.Errorf("%s, child first %v: %T has error %v, cause %v and value %v", name, childFirst, ended, err, cause, ended.Value(key{}))
				}
			}
			cancelChild()
			cancelParent(nil)
			ctx.Cancel(nil)
		}
	}
}

func TestFollowCoversEveryLevelUntilItEnds(t *testing.T) {
	for _, following := range []bool{true, false} {
		var outer, inner Context
		outer.Begin(t.Context(), time.Minute)
		inner.Begin(&outer, time.Hour)
		if got, _ := inner.Deadline(); !got.Equal(outer.deadline) {
			t.Errorf("the deadline is %v, not the earlier %v", got, outer.deadline)
		}
		woken := make(signal, 1)
		if Follow(&inner, woken); !following {
			Follow(&inner, nil)
		}
		outer.Cancel(nil)
		if (len(woken) == 1) != following || inner.Err() == nil || inner.standard != nil || outer.standard != nil {
			t.Errorf("following %v: %d wakes, error %v, standard contexts %v and %v", following, len(woken), inner.Err(), inner.standard, outer.standard)
		}
		inner.Cancel(nil)
	}
}

func TestAFollowerThatSeesTheBaseEndSeesAnError(t *testing.T) {
	for range 100 {
		parent, cancel := context.WithCancel(t.Context())
		siblings := make([]Context, 500) // they keep the parent busy
		for i := range siblings {
			siblings[i].Begin(parent, 0)
			siblings[i].Done()
		}
		go cancel()
		for parent.Err() == nil {
			runtime.Gosched()
		}
		for i := range siblings {
			if siblings[i].Err() == nil {
				t.Fatal("the parent has ended, and its child has not")
			}
		}
	}
}
