package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

var (
	callConnect    = call{"Connect", cmerr.PhaseTCP, []state{routeResolved}}
	callAccept     = call{"Accept", cmerr.PhaseHandshake, []state{requested}}
	callReject     = call{"Reject", cmerr.PhaseHandshake, []state{requested}}
	callDisconnect = call{"Disconnect", cmerr.PhaseData, []state{connecting, connected, ended}}
)

// Connect connects to the address that was resolved. It ends in
// [EventEstablished], after which either side may send, or in [EventRejected],
// [EventUnreachable] or [EventConnectError]. A nil param asks for [MaxDepth]
// in both directions.
//
// Parameters that cannot be sent give an EventConnectError with cmerr.Invalid.
// That one is not final: nothing has happened, and the call may be repeated.
func (id *ID) Connect(param *ConnParam) error {
	op, err := id.begin(callConnect, connecting)
	if err != nil {
		return err
	}
	if param == nil {
		param = &ConnParam{ResponderResources: MaxDepth, InitiatorDepth: MaxDepth}
	}
	return op.establish(id.params(op.settings, param), op.dial)
}

// dial connects from the ID's binding. After a refusal it binds the same address
// again, at growing intervals, for as long as [ID.SetRedial] allows.
func (op operation) dial(ctx context.Context, p cm.Params) (*cm.Conn, error) {
	id, end := op.id, time.Now().Add(op.settings.redial)
	binding := locked(id, &id.binding)
	conn, err := id.dialFrom(ctx, binding, p)
	for pause := time.Millisecond; errors.Is(err, cmerr.Refused) && time.Now().Before(end); pause *= 2 {
		select {
		case <-time.After(min(pause, time.Until(end))):
		case <-ctx.Done():
			return nil, err
		}
		var again *cm.Binding
		if binding != nil {
			again, _ = id.bind(ctx, binding.Addr(), op.settings)
		}
		if again == nil && !locked(id, &id.anyPort) {
			break
		}
		if conn, err = id.dialFrom(ctx, again, p); again != nil {
			again.Close()
		}
	}
	return conn, err
}

// dialFrom makes one connection. Where any source port will do, it takes another if
// there is no binding, or if its port has a connection to the peer by now.
func (id *ID) dialFrom(ctx context.Context, binding *cm.Binding, p cm.Params) (*cm.Conn, error) {
	address := id.PeerAddr().String()
	if binding != nil {
		conn, err := binding.Dial(ctx, address, p)
		if !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EADDRINUSE) || !locked(id, &id.anyPort) {
			return conn, err
		}
	}
	if source := locked(id, &id.source); source.IsValid() {
		p.LocalAddr = source.String()
	}
	return id.m.Dial(ctx, address, p)
}

// Accept accepts a request, and ends as [ID.Connect] does. It is called on the
// request's ID, not the listener's. A nil param grants the depths that the peer
// asked for, even above 255, or 128 if it stated none. A request that has waited
// for 30 seconds has been rejected, and accepting it ends in [EventUnreachable].
func (id *ID) Accept(param *ConnParam) error {
	op, err := id.begin(callAccept, connecting)
	if err != nil {
		return err
	}
	request := locked(id, &id.request)
	p := id.params(op.settings, cmp.Or(param, &ConnParam{}))
	if param == nil {
		p.IRD, p.ORD = mirror(request.Peer())
	}
	return op.establish(p, request.Accept)
}

// establish runs either side's set-up.
func (op operation) establish(p cm.Params, setUp func(context.Context, cm.Params) (*cm.Conn, error)) error {
	id := op.id
	return op.run(func() func() (state, Event) {
		ctx, cancel := id.within(op.settings.timeout)
		defer cancel()
		var conn *cm.Conn
		err := op.injected(ctx)
		if err == nil {
			conn, err = setUp(ctx, p)
		}
		return func() (state, Event) {
			switch {
			case errors.Is(err, cmerr.Invalid):
				id.closing = false
				return op.before, Event{Type: EventConnectError, Err: err}
			case err != nil:
				return ended, Event{Type: setupFailure(err), Err: err, Param: refusal(err)}
			}
			if p.QP == nil {
				id.qp = conn.QP()
			}
			id.adopt(conn)
			return connected, Event{Type: EventEstablished, Param: fromPeer(conn.Info().Peer)}
		}
	})
}

// refusal returns what the peer sent with its reject, if err is one.
func refusal(err error) ConnParam {
	e, ok := errors.AsType[*cmerr.Error](err)
	if !ok || e.Reject == nil {
		return ConnParam{}
	}
	r := e.Reject
	return fromPeer(cm.Peer{PrivateData: r.PrivateData, Enhanced: r.Enhanced, IRD: r.IRD, ORD: r.ORD})
}

// adopt makes conn the ID's connection. The caller holds id.mu, so the final
// event cannot overtake EventEstablished.
func (id *ID) adopt(conn *cm.Conn) {
	id.conn, id.local, id.peer = conn, conn.LocalAddr(), conn.RemoteAddr()
	id.answered()
	id.attach(portOf(conn.Info().Path))
	conn.QP().AfterEnd(id.reportEnd)
	if id.closing {
		go conn.QP().StartClose() // the event carries the outcome
	}
}

// reportEnd queues the final event of a connection that has ended. After an orderly
// end, that waits until it is known whether the peer has everything.
func (id *ID) reportEnd() {
	qp := id.Conn().QP()
	err := qp.Err()
	if errors.Is(err, cmerr.Closed) || err == io.EOF { //nolint:errorlint // only a bare EOF is an orderly close
		_ = qp.WaitClosed(context.Background()) // it fails only with its context
		err = qp.Loss()
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if errors.Is(err, cmerr.PortRemoved) {
		id.fail(EventDeviceRemoval, err)
	} else {
		id.fail(EventDisconnected, err)
	}
}

// Reject refuses a request, and gives the peer privateData with its
// [EventRejected]. It leads to no event here; the ID is then to be destroyed.
// If privateData is too long, the request stays unanswered.
func (id *ID) Reject(privateData []byte) error {
	op, err := id.begin(callReject, busy)
	if err != nil {
		return err
	}
	request := locked(id, &id.request)
	return op.do(func() func() (state, Event) {
		err := request.RejectWith(cm.Params{PrivateData: privateData, LongPrivateData: op.settings.params.LongPrivateData})
		return func() (state, Event) {
			if errors.Is(err, cmerr.Invalid) {
				return requested, Event{Err: err}
			}
			id.answered()
			return ended, Event{Err: err}
		}
	})
}

// Disconnect closes the connection in order: what has been posted is sent, and
// the receives are flushed. Each side then gets one [EventDisconnected], when
// the close is over. It has an Err if that side's peer may lack
// something that was sent. In blocking mode, Disconnect waits for that too, and
// returns the error.
//
// The other side need not call it, but may, as may either side again. During
// Connect or Accept it returns at once, and takes effect when they succeed.
func (id *ID) Disconnect() error {
	id.mu.Lock()
	if err := id.check(callDisconnect); err != nil {
		id.mu.Unlock()
		return err
	}
	conn, blocking := id.conn, id.blocking
	id.closing = true
	id.mu.Unlock()

	switch {
	case conn == nil:
	case blocking:
		_ = conn.Close() // which tells only its first caller
		return conn.QP().Loss()
	default:
		conn.QP().StartClose() // the event carries the outcome
	}
	return nil
}
