package rdmacm

import (
	"context"
	"net/netip"
	"sync/atomic"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// defaultBacklog is what Linux gives a listener that asks for none.
const defaultBacklog = 1024

var (
	callListen     = call{"Listen", cmerr.PhaseBind, []state{bound}}
	callGetRequest = call{"GetRequest", cmerr.PhaseHandshake, []state{listening}}
)

// Listen starts to take requests, each of which is an [EventConnectRequest].
// An ID that is not bound gets a free port on every address.
//
// backlog is the most requests that may be neither answered nor destroyed;
// further callers wait their turn. Zero or less means 1024.
func (id *ID) Listen(backlog int) error {
	if backlog <= 0 {
		backlog = defaultBacklog
	}
	if locked(id, &id.state) == idle {
		if err := id.BindAddr(netip.AddrPort{}); err != nil {
			return err
		}
	}
	op, err := id.begin(callListen, busy)
	if err != nil {
		return err
	}
	binding, s := locked(id, &id.binding), op.settings
	return op.do(func() func() (state, Event) {
		var l *cm.Listener
		if binding == nil { // a ResolveAddr that failed had found no free port
			err = cmerr.New(cmerr.InUse, cmerr.PhaseBind, "Listen: no port is free on %v", locked(id, &id.source))
		} else {
			l, err = binding.Listen(id.life, cm.ListenConfig{
				Backlog: backlog, TOS: s.tos, Device: s.params.Device, Mark: s.params.Mark, MaxRevision: s.params.MaxRevision,
			})
		}
		return func() (state, Event) {
			switch {
			case cmerr.CodeOf(err) == cmerr.Invalid:
				return bound, Event{Err: err}
			case err != nil: // the binding is used up
				return ended, Event{Err: err}
			}
			id.listener = l
			id.work.Go(func() { id.serve(l, make(chan struct{}, backlog)) })
			return listening, Event{}
		}
	})
}

// serve turns requests into events until the ID or the listener ends. The
// manager frees a place in its own backlog when a request expires, so backlog
// counts the ids too: they would otherwise pile up on a channel nobody reads.
func (id *ID) serve(l *cm.Listener, backlog chan struct{}) {
	var (
		ports   []routing.Port
		current atomic.Bool // no port has changed since ports was read
	)
	defer id.m.WatchPorts(func(resolver.PortEvent) { current.Store(false) })()
	for {
		select {
		case backlog <- struct{}{}:
		case <-l.Done(): // Next fails, and says why
		case <-id.life.Done():
			return
		}
		request, err := l.Next(id.life)
		if err != nil {
			id.mu.Lock()
			id.fail(EventDeviceRemoval, err)
			id.mu.Unlock()
			return
		}
		// Without a port the request is still good, and gets one when accepted.
		if !current.Swap(true) {
			ports, _ = id.m.Ports(id.life)
		}
		if child, ok := id.announce(request, portWith(ports, request.LocalAddr().Addr()), backlog); !ok {
			id.work.Go(child.Destroy) // it may wait for a daemon, and more may follow
		}
	}
}

// announce gives a request its ID, and reports whether its event was queued.
func (id *ID) announce(request *cm.Request, p port, backlog <-chan struct{}) (*ID, bool) {
	id.mu.Lock()
	defer id.mu.Unlock()
	ch := id.channel
	if id.blocking {
		ch = nil
	}
	child := newID(id.m, ch, id.context)
	child.mu.Lock()
	defer child.mu.Unlock()
	child.state, child.settings, child.pd = requested, id.settings, id.pd
	child.request, child.backlog = request, backlog
	child.local, child.peer = request.LocalAddr(), request.RemoteAddr()
	child.last = Event{Type: EventConnectRequest, ID: child, ListenID: id, Param: fromPeer(request.Peer())}
	child.attach(p)
	return child, id.state == listening && id.channel.push(child.last)
}

// answered frees a request's place in the backlog. The caller holds id.mu.
func (id *ID) answered() {
	if id.request != nil {
		<-id.backlog
		id.request, id.backlog = nil, nil
	}
}

// GetRequest waits for a request on a listener in blocking mode, and returns
// its ID, which is in blocking mode too. It drops the listener's other events.
func (id *ID) GetRequest(ctx context.Context) (*ID, error) {
	for {
		id.mu.Lock()
		err := id.check(callGetRequest)
		ch, blocking, config := id.channel, id.blocking, id.requestQP
		id.mu.Unlock()
		if err != nil {
			return nil, err
		}
		if !blocking {
			return nil, cmerr.New(cmerr.Invalid, callGetRequest.phase,
				"GetRequest is for blocking mode: this listener's requests arrive on its event channel")
		}
		ev, err := id.await(ctx, ch)
		if ev.Type != EventConnectRequest {
			if ctx.Err() != nil {
				return nil, cmerr.Wrap(ctx.Err(), callGetRequest.phase, "wait for a request on %v", id.LocalAddr())
			}
			if err != nil && id.life.Err() == nil && ch == id.Channel() {
				return nil, err // the caller destroyed the ID's own channel
			}
			continue // the checks above tell whether the listener is still there
		}
		if config != nil {
			err = ev.ID.CreateQP(nil, *config)
		}
		if err != nil {
			ev.ID.Destroy()
			return nil, err
		}
		return ev.ID, nil
	}
}

// await is ch.GetEvent, but also gives up when the ID ends.
func (id *ID) await(ctx context.Context, ch *EventChannel) (Event, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(id.life, cancel)()
	return ch.GetEvent(ctx)
}
