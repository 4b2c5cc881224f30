package rdmacm

import (
	"context"
	"net/netip"
	"sync"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// An ID is struct rdma_cm_id in the port space RDMA_PS_TCP. Like a socket, it
// becomes one listener or one connection. Every ID must be destroyed, whatever
// has happened to it.
type ID struct {
	m       *cm.Manager
	life    context.Context // ends, with the cause, when the ID does
	cancel  context.CancelCauseFunc
	work    sync.WaitGroup // operations and the listener's loop
	release func()         // closeAll, once

	// mu guards the fields below, and is never held across I/O. A listener's
	// is taken before that of a request.
	mu       sync.Mutex
	state    state
	channel  *EventChannel
	blocking bool // the channel is the ID's own
	context  any
	settings settings
	fault    fault
	last     Event
	addrInfo []AddrInfo

	local, peer netip.AddrPort
	port        port
	unwatch     func()

	source   netip.Addr // the address that the caller has bound, if any
	anyPort  bool       // the caller left the source port to ResolveAddr, so binding may be nil
	binding  *cm.Binding
	listener *cm.Listener
	request  *cm.Request
	backlog  <-chan struct{} // the listener's, while this request holds a place in it
	conn     *cm.Conn
	closing  bool // Disconnect was called

	pd             *transport.PD
	qp             *transport.QP
	sendCQ, recvCQ *transport.CQ
	supplied       []*transport.CQ     // those of the two that CreateQP made
	requestQP      *transport.QPConfig // from CreateEP, for GetRequest
}

// CreateID returns an ID that works through m, which comes from cm.Open or
// client.Open. Its events go to ch; if ch is nil, the ID is in blocking mode.
// userContext is any value of the caller's, which [ID.Context] returns.
func CreateID(m *cm.Manager, ch *EventChannel, userContext any) (*ID, error) {
	if m == nil {
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseBind, "CreateID needs a manager, from cm.Open or client.Open")
	}
	return newID(m, ch, userContext), nil
}

func newID(m *cm.Manager, ch *EventChannel, userContext any) *ID {
	id := &ID{m: m, context: userContext, pd: defaultPD()}
	id.life, id.cancel = context.WithCancelCause(context.Background())
	id.release = sync.OnceFunc(id.closeAll)
	id.setChannel(ch)
	return id
}

func (id *ID) setChannel(ch *EventChannel) {
	id.channel, id.blocking = ch, ch == nil
	if id.blocking {
		id.channel = CreateEventChannel()
	}
}

// Destroy is rdma_destroy_id and rdma_destroy_ep. It cancels the calls in
// progress, rejects an unanswered request, closes a connection in order, and
// destroys the queue pair. A listener's unread requests are rejected.
//
// It waits for a live connection's close, as [ID.DestroyQP] does, but never for
// events to be read. Once it returns, the channel yields no more of this ID's.
// It may be called in any state, more than once. It does not say whether the
// close lost anything; [ID.Disconnect] does.
func (id *ID) Destroy() {
	id.mu.Lock()
	id.state = destroyed
	id.cancel(cmerr.New(cmerr.Closed, cmerr.PhaseData, "the id %v", destroyed))
	ch, own := id.channel, id.blocking
	unread := ch.withdraw(id)
	id.mu.Unlock()

	if len(unread) > 0 {
		go id.release() // so that its waits for a daemon do not follow those of discard
		discard(unread)
	}
	id.release()
	if conn := id.Conn(); conn != nil {
		_ = conn.Close() // a caller that wants the outcome calls Disconnect first
	}
	id.DestroyQP()
	if own {
		ch.Destroy()
	}
}

var callMigrate = call{"Migrate", cmerr.PhaseData, alive}

// alive lists every state but destroyed.
var alive = []state{idle, busy, bound, listening, addrResolved, routeResolved, requested, connecting, connected, ended}

// Migrate moves the ID and its unread events to ch, or into blocking mode if
// ch is nil. A listener's unread requests move with it. Once Migrate returns,
// the old channel yields no more of the ID's events.
func (id *ID) Migrate(ch *EventChannel) error {
	id.mu.Lock()
	lost, err := id.migrate(ch)
	id.mu.Unlock()
	discard(lost)
	return err
}

// migrate returns the events that ch could not take. The caller holds id.mu.
func (id *ID) migrate(ch *EventChannel) (lost []Event, err error) {
	if err := id.check(callMigrate); err != nil {
		return nil, err
	}
	if ch == id.channel || ch == nil && id.blocking {
		return nil, nil
	}
	if ch != nil {
		if err := ch.room(); err != nil {
			return nil, cmerr.Wrap(err, callMigrate.phase, "Migrate")
		}
	}
	for _, ev := range id.switchChannel(ch) {
		if ev.Type != EventConnectRequest {
			id.channel.push(ev)
			continue
		}
		// Whoever reads the request must find its ID on the new channel.
		child := ev.ID
		child.mu.Lock()
		unread := child.switchChannel(ch)
		if !id.channel.push(ev) {
			lost = append(lost, ev)
		}
		for _, ev := range unread {
			child.channel.push(ev)
		}
		child.mu.Unlock()
	}
	return lost, nil
}

// switchChannel returns the events that were unread on the old channel. The
// caller holds id.mu.
func (id *ID) switchChannel(ch *EventChannel) []Event {
	unread := id.channel.withdraw(id)
	if id.blocking {
		id.channel.Destroy()
	}
	id.setChannel(ch)
	return unread
}

var callWriteEvent = call{"WriteEvent", cmerr.PhaseData, alive}

// WriteEvent queues an [EventUser] that carries arg, which is a way to wake
// the channel's reader.
func (id *ID) WriteEvent(arg any) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if err := id.check(callWriteEvent); err != nil {
		return err
	}
	if err := id.channel.room(); err != nil {
		return cmerr.Wrap(err, callWriteEvent.phase, "WriteEvent")
	}
	id.channel.push(Event{Type: EventUser, ID: id, Arg: arg})
	return nil
}

// locked reads a field of id under its lock.
func locked[T any](id *ID, field *T) T {
	id.mu.Lock()
	defer id.mu.Unlock()
	return *field
}

// Channel returns the ID's event channel. In blocking mode that is one of the
// ID's own, which gets the events that are not the outcome of a call, such as
// [EventDisconnected]. It is destroyed with the ID, and is not for sharing.
func (id *ID) Channel() *EventChannel { return locked(id, &id.channel) }

// Event returns the outcome of the last call in blocking mode, with the peer's
// private data. For an ID that [ID.GetRequest] has just returned, it is the
// request.
func (id *ID) Event() Event { return locked(id, &id.last) }

// Context returns the caller's value. A request starts with its listener's.
func (id *ID) Context() any { return locked(id, &id.context) }

// SetContext replaces the value that [ID.Context] returns.
func (id *ID) SetContext(userContext any) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.context = userContext
}

// LocalAddr returns the ID's own address and TCP port, once it is bound, has
// resolved an address or is a request. Until then it is the zero AddrPort. What
// the caller left open is settled only when the ID is established.
func (id *ID) LocalAddr() netip.AddrPort { return locked(id, &id.local) }

// PeerAddr returns the peer's address and TCP port, once the ID has resolved
// an address or is a request. Until then it is the zero AddrPort.
func (id *ID) PeerAddr() netip.AddrPort { return locked(id, &id.peer) }

// Conn returns the connection, which tells its path, what was negotiated and
// why it ended. It is nil until the ID is established.
func (id *ID) Conn() *cm.Conn { return locked(id, &id.conn) }
