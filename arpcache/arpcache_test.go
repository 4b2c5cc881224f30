package arpcache_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warpcm/warpcm/arpcache"
)

func Example() {
	cache := arpcache.New[netip.Addr, string](1024)
	addr := netip.MustParseAddr("192.0.2.2")

	ticket := cache.Begin(addr)
	cache.Delete(addr) // the address moves while we are asking for it
	fmt.Println(ticket.Store("02:00:00:00:00:02", time.Minute))

	ticket = cache.Begin(addr)
	fmt.Println(ticket.Store("02:00:00:00:00:22", time.Minute))
	fmt.Println(cache.Get(addr))
	// Output:
	// false
	// true
	// 02:00:00:00:00:22 true
}

func TestExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := arpcache.New[string, int](8)
		time.Sleep(time.Second)
		c.Begin("for ever").Store(1, math.MaxInt64)
		c.Begin("brief").Store(2, time.Second)
		if c.Begin("never").Store(3, 0) {
			t.Error("a value with no life was stored")
		}
		time.Sleep(time.Second - 1)
		for e := range c.All() {
			if e.Key == "brief" && (e.Value != 2 || e.ExpiresIn != 1) {
				t.Errorf("got %+v", e)
			}
		}
		if _, ok := c.Get("brief"); !ok || c.Len() != 2 {
			t.Errorf("just before expiry: found %v among %d", ok, c.Len())
		}
		time.Sleep(time.Nanosecond)
		if _, ok := c.Get("brief"); ok || c.Len() != 1 || c.Clear() != 1 {
			t.Error("the value outlived its TTL")
		}
	})
}

func TestEvictsWhatExpiresFirst(t *testing.T) {
	c := arpcache.New[int, int](4)
	for key, hours := range []int{3, 1, 4, 2, 5} {
		c.Begin(key).Store(key, time.Duration(hours)*time.Hour)
	}
	for key := range 5 {
		if _, ok := c.Get(key); ok == (key == 1) {
			t.Errorf("key %d present: %v", key, ok)
		}
	}
}

func TestBound(t *testing.T) {
	for _, size := range []int{-1, 0, 1, 7, 8, 9, 100, 4096} {
		c := arpcache.New[int, int](size)
		for key := range 50000 {
			c.Begin(key).Store(key, time.Hour)
		}
		if n := c.Len(); n > max(size, 1) || n < max(size-7, 1) {
			t.Errorf("a full cache of size %d holds %d", size, n)
		}
	}
}

func TestEveryInvalidationVoidsTickets(t *testing.T) {
	c := arpcache.New[int, int](64)
	for name, invalidate := range map[string]func(){
		"Delete":     func() { c.Delete(1) },
		"DeleteFunc": func() { c.DeleteFunc(func(key, _ int) bool { return key == 1 }) },
		"Clear":      func() { c.Clear() },
	} {
		ticket := c.Begin(1)
		invalidate()
		if ticket.Store(1, time.Hour) || c.Len() != 0 {
			t.Errorf("a ticket survived %s", name)
		}
	}
}

func TestAgainstAMap(t *testing.T) {
	const keys = 8 // no more than one set holds, so that nothing is evicted
	c, model := arpcache.New[int, int](32), map[int]int{}
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 20000 {
		switch key := random.IntN(keys); random.IntN(10) {
		case 0:
			want := len(model)
			for k := range model {
				if k < key {
					delete(model, k)
				}
			}
			if got := c.DeleteFunc(func(k, _ int) bool { return k < key }); got != want-len(model) {
				t.Fatalf("step %d: removed %d, want %d", step, got, want-len(model))
			}
		case 1, 2:
			c.Delete(key)
			delete(model, key)
		default:
			c.Begin(key).Store(step, time.Hour)
			model[key] = step
		}
		for key := range keys {
			want, present := model[key]
			if got, ok := c.Get(key); got != want || ok != present || c.Len() != len(model) {
				t.Fatalf("step %d: key %d gives %d, %v, want %d, %v", step, key, got, ok, want, present)
			}
		}
	}
}

func TestNoOldValueOutlivesItsInvalidation(t *testing.T) {
	c := arpcache.New[int, int64](8)
	var truth atomic.Int64
	var fillers sync.WaitGroup
	defer fillers.Wait()
	const changes = 50000
	for range 3 {
		fillers.Go(func() {
			for truth.Load() < changes {
				ticket := c.Begin(0)
				ticket.Store(truth.Load(), time.Hour)
			}
		})
	}
	for range changes {
		want := truth.Add(1)
		c.Delete(0)
		if got, ok := c.Get(0); ok && got != want {
			t.Errorf("got %d after the change to %d", got, want)
		}
	}
}
