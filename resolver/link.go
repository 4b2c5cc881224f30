package resolver

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/warpcm/warpcm/routing"
)

const (
	// sendTimeout bounds the wait for room in a probe socket's buffer.
	sendTimeout = 100 * time.Millisecond

	// readErrorPause keeps a socket that fails every read from using a core.
	readErrorPause = time.Millisecond
)

var errHiddenSource = errors.New("arp_announce keeps the route's source out of requests")

// A reply is a well-formed ARP reply or neighbour advertisement.
type reply struct {
	addr         netip.Addr
	hardwareAddr routing.HardwareAddr
	router       bool

	// ARP repeats who asked. NDP has no such fields.
	asker             netip.Addr
	askerHardwareAddr routing.HardwareAddr
}

// answers reports whether the reply is to a request that was sent for rt.
func (r reply) answers(rt *route) bool {
	// Some hosts leave the asker's hardware address zero, which Linux accepts.
	toUs := r.askerHardwareAddr == rt.port.HardwareAddr || r.askerHardwareAddr == routing.HardwareAddrFrom(make([]byte, 6))
	return r.addr.Is6() || r.asker == rt.path.Source && toUs
}

// isStation reports whether b is the Ethernet address of one interface.
func isStation(b []byte) bool {
	const groupBit = 0x01
	return len(b) == 6 && b[0]&groupBit == 0 && [6]byte(b) != [6]byte{}
}

// A prober is an ARP or NDP socket on one port.
type prober interface {
	// ask sends one request. NDP lets the kernel choose a zero source.
	ask(port routing.Port, source, target netip.Addr) error
	// read waits for one packet, and reports whether it is a valid reply.
	read() (reply, bool, error)
	Close() error
}

type linkKey struct {
	portIndex int
	ipv6      bool
}

// A link is an open prober and its one reader. It stays open for as long as
// its port exists, because closing a packet socket blocks for milliseconds.
type link struct {
	prober
	retire context.CancelFunc // has the socket closed in the background
}

type links struct {
	mu   sync.Mutex // guards open
	open map[linkKey]link
}

// sendProbe sends one request for the route's next hop.
func (r *Resolver) sendProbe(rt *route) error {
	if rt.hop.addr.Is4() && !r.mayAnnounce(rt) {
		return errHiddenSource
	}
	l, err := r.link(rt.port, rt.hop.addr.Is6())
	if err != nil {
		return err
	}
	// With the route's source, the neighbour learns the address that it is
	// about to answer. NDP allows it only if the port has that address
	// (RFC 4861, section 7.2.2).
	source := rt.path.Source
	if rt.hop.addr.Is6() {
		if owner, _ := r.kernel.Owner(source); source.Is4() || owner != rt.port.Index {
			source = netip.Addr{}
		}
	}
	return l.ask(rt.port, source, rt.hop.addr)
}

// link returns the port's prober for a family, and opens it on first use.
func (r *Resolver) link(port routing.Port, ipv6 bool) (link, error) {
	key := linkKey{port.Index, ipv6}
	r.links.mu.Lock()
	defer r.links.mu.Unlock()
	if l, ok := r.links.open[key]; ok {
		return l, nil
	}
	open := openARP
	if ipv6 {
		open = openNDP
	}
	var p prober
	if err := r.netns.Do(func() (err error) { p, err = open(port); return err }); err != nil {
		if isRefusal(err) {
			r.notices.refused(featureProbes, err)
		}
		return link{}, err
	}
	life, retire := context.WithCancel(r.life)
	if !r.spawn(func() { r.readReplies(life, port.Index, p) }) {
		retire()
		_ = p.Close()
		return link{}, errClosed
	}
	if r.links.open == nil {
		r.links.open = make(map[linkKey]link)
	}
	r.links.open[key] = link{p, retire}
	return r.links.open[key], nil
}

// readReplies dispatches a prober's replies until life ends, and closes it.
func (r *Resolver) readReplies(life context.Context, portIndex int, p prober) {
	closed := make(chan struct{})
	context.AfterFunc(life, func() {
		_ = p.Close()
		close(closed)
	})
	for life.Err() == nil {
		switch reply, ok, err := p.read(); {
		case ok:
			r.flights.deliver(portIndex, reply)
		case err != nil: // such as ENETDOWN, after which the socket works again
			time.Sleep(readErrorPause)
		}
	}
	<-closed
}

// retire closes the probers of the matching ports, without waiting.
func (ls *links) retire(match func(portIndex int) bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for key, l := range ls.open {
		if match(key.portIndex) {
			l.retire()
			delete(ls.open, key)
		}
	}
}
