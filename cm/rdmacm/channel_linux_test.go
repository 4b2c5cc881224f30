package rdmacm_test

import (
	"sync"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

// offline returns a bench for tests that never reach its manager.
func offline(t *testing.T) bench { return bench{T: t, ctx: t.Context(), m: new(cm.Manager)} }

func TestMigrationLosesAndRepeatsNothing(t *testing.T) {
	const n = 5000
	b := offline(t)
	channels := [2]*rdmacm.EventChannel{b.channel(), b.channel()}
	id := b.idOn(channels[0])
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for i := range n {
			equal(b, "WriteEvent's error", id.WriteEvent(i), nil)
		}
	})
	wg.Go(func() {
		for i := range n / 10 {
			equal(b, "Migrate's error", id.Migrate(channels[i%2]), nil)
		}
	})
	for i := range n {
		var ev rdmacm.Event
		select {
		case ev = <-channels[0].Events():
		case ev = <-channels[1].Events():
		}
		if ev.Arg != i {
			t.Fatalf("event %d carries %v", i, ev.Arg)
		}
	}
}

func TestChannelIsBounded(t *testing.T) {
	b := offline(t)
	id := b.id()
	for range rdmacm.MaxUnread {
		if err := id.WriteEvent(nil); err != nil {
			t.Fatal(err)
		}
	}
	b.fails(id.WriteEvent(nil), cmerr.Limit)
	b.fails(id.ResolveAddrInfo("", "1", rdmacm.Hints{}), cmerr.Limit)
	b.expect(id, rdmacm.EventUser, nil)
	b.ok(id.WriteEvent(nil))
}

func TestDestroyWakesReaders(t *testing.T) {
	b := offline(t)
	id := b.id()
	ch := id.Channel()
	var wg sync.WaitGroup
	wg.Go(func() {
		for ev := range ch.Events() {
			t.Errorf("got %v", ev.Type)
		}
	})
	wg.Go(func() {
		_, err := ch.GetEvent(t.Context())
		equal(b, "GetEvent's error", cmerr.CodeOf(err), cmerr.Closed)
	})
	ch.Destroy()
	wg.Wait()
	b.fails(id.WriteEvent(nil), cmerr.Closed)
}

// Destroying many ids is linear only if each leaves the events of the rest alone.
func TestDestroyLooksOnlyAtItsOwnEvents(t *testing.T) {
	b := offline(t)
	ch := b.channel()
	ids := []*rdmacm.ID{b.idOn(ch), b.idOn(ch), b.idOn(ch)}
	for i := range 9 {
		b.ok(ids[i%3].WriteEvent(i))
	}
	restore := ch.HideAllBut(ids[1])
	ids[1].Destroy()
	restore()
	for _, want := range []int{0, 2, 3, 5} {
		ev, err := ch.GetEvent(t.Context())
		b.ok(err)
		equal(b, "the event", ev.Arg, any(want))
	}
	ids[0].Destroy() // some of its events have been read
	equal(b, "the number unread", ch.Unread(), 1)
}
