// Package arpcache is the bounded, expiring cache that holds the resolver's
// answers. It does no I/O and starts no goroutine.
//
// Reads take no lock, write no shared memory and allocate nothing, so they
// scale with the number of cores.
//
// A cache of someone else's state has one classic fault: a reader fetches a
// value, the value changes and is invalidated, and the reader then stores what
// it fetched. Here the only way to store is through a [Ticket] taken before
// the fetch, and an invalidation voids the tickets that it may concern.
package arpcache

import (
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"
	"time"
)

// ways is the number of slots that one key can occupy. Eight pointers are one
// cache line, and make an eviction rare until the cache is half full.
const ways = 8

// A Cache maps keys to values that expire. It is safe for concurrent use.
// Values are copied in and out, so they should hold no mutable references.
type Cache[K comparable, V any] struct {
	seed  maphash.Seed
	start time.Time // expiry times count from here, on the monotonic clock
	sets  uint64
	width uint64                       // slots in a set
	slots []atomic.Pointer[slot[K, V]] // read without mu

	mu       sync.Mutex // guards writes to slots, and the fields below
	used     int        // slots that are not nil
	epoch    uint64     // counts invalidations that may concern any key
	versions []uint64   // counts, for each set, invalidations of one key
}

// A slot never changes once it is published.
type slot[K comparable, V any] struct {
	hash    uint64
	expires time.Duration
	key     K
	value   V
}

// New returns a cache that holds at most size entries, and at least one. When
// there is no room for a key, the nearby entry that expires first gives way.
func New[K comparable, V any](size int) *Cache[K, V] {
	size = max(size, 1)
	width := min(size, ways)
	sets := size / width
	return &Cache[K, V]{
		seed:     maphash.MakeSeed(),
		start:    time.Now(),
		sets:     uint64(sets),
		width:    uint64(width),
		slots:    make([]atomic.Pointer[slot[K, V]], sets*width),
		versions: make([]uint64, sets),
	}
}

func (c *Cache[K, V]) locate(key K) (hash, set uint64) {
	hash = maphash.Comparable(c.seed, key)
	return hash, (hash >> 32) * c.sets >> 32 // scales the hash without a division
}

func (c *Cache[K, V]) slotsOf(set uint64) []atomic.Pointer[slot[K, V]] {
	return c.slots[set*c.width:][:c.width]
}

// Get returns the value stored for key, unless it has expired.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	hash, set := c.locate(key)
	slots := c.slotsOf(set)
	for i := range slots {
		if s := slots[i].Load(); s != nil && s.hash == hash && s.key == key && time.Since(c.start) < s.expires {
			return s.value, true
		}
	}
	return value, false
}

// A Ticket is the right to store a value for one key, unless the key is
// invalidated first. An unused Ticket holds no resources.
type Ticket[K comparable, V any] struct {
	cache          *Cache[K, V]
	key            K
	epoch, version uint64
}

// Begin returns a ticket for key. Call it before fetching the value.
func (c *Cache[K, V]) Begin(key K) Ticket[K, V] {
	_, set := c.locate(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	return Ticket[K, V]{c, key, c.epoch, c.versions[set]}
}

// Store keeps value for ttl and reports whether it did. It refuses if the key
// may have been invalidated since [Cache.Begin], or if ttl is not positive.
func (t Ticket[K, V]) Store(value V, ttl time.Duration) bool {
	if ttl <= 0 {
		return false
	}
	c := t.cache
	hash, set := c.locate(t.key)
	now := time.Since(c.start)
	fresh := &slot[K, V]{hash, now + min(ttl, 1<<63-1-now), t.key, value}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.epoch != t.epoch || c.versions[set] != t.version {
		return false
	}
	if c.placeFor(set, t.key).Swap(fresh) == nil {
		c.used++
	}
	return true
}

// placeFor returns the slot that holds key, or else an empty one, or else the
// one that expires first.
func (c *Cache[K, V]) placeFor(set uint64, key K) *atomic.Pointer[slot[K, V]] {
	slots := c.slotsOf(set)
	best := &slots[0]
	for i := range slots {
		s, b := slots[i].Load(), best.Load()
		if s != nil && s.key == key {
			return &slots[i]
		}
		if b != nil && (s == nil || s.expires < b.expires) {
			best = &slots[i]
		}
	}
	return best
}

// Delete removes key and voids its tickets.
func (c *Cache[K, V]) Delete(key K) {
	_, set := c.locate(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.versions[set]++
	place := c.placeFor(set, key)
	if s := place.Load(); s != nil && s.key == key {
		place.Store(nil)
		c.used--
	}
}

// DeleteFunc removes the entries that match, voids every ticket, and returns
// how many unexpired entries it removed. match must not use the cache.
func (c *Cache[K, V]) DeleteFunc(match func(K, V) bool) (removed int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.epoch++
	now := time.Since(c.start)
	// Stopping at the last used slot makes a storm of invalidations cheap:
	// all but the first find the cache empty.
	for i, left := 0, c.used; left > 0; i++ {
		s := c.slots[i].Load()
		if s == nil {
			continue
		}
		left--
		if match(s.key, s.value) {
			c.slots[i].Store(nil)
			c.used--
			if now < s.expires {
				removed++
			}
		}
	}
	return removed
}

// Clear is [Cache.DeleteFunc] for every entry.
func (c *Cache[K, V]) Clear() (removed int) {
	return c.DeleteFunc(func(K, V) bool { return true })
}

// An Entry is a key, its value and its remaining life.
type Entry[K comparable, V any] struct {
	Key       K
	Value     V
	ExpiresIn time.Duration
}

// All yields the unexpired entries in no particular order. It may or may not
// see changes that are made while it runs.
func (c *Cache[K, V]) All() iter.Seq[Entry[K, V]] {
	return func(yield func(Entry[K, V]) bool) {
		now := time.Since(c.start)
		for i := range c.slots {
			s := c.slots[i].Load()
			if s != nil && now < s.expires && !yield(Entry[K, V]{s.key, s.value, s.expires - now}) {
				return
			}
		}
	}
}

// Len counts the unexpired entries, in time proportional to the cache's size.
func (c *Cache[K, V]) Len() (n int) {
	for range c.All() {
		n++
	}
	return n
}
