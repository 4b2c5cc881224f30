package resolver

import (
	"errors"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/arpcache"
	"github.com/warpcm/warpcm/routing"
)

const (
	// A request is repeated after firstRetry, and the interval then doubles
	// up to maxRetry. The first is short because a lost request would
	// otherwise cost a connect a whole second.
	firstRetry = 250 * time.Millisecond
	maxRetry   = 2 * time.Second

	// A resolver sends at most probeBurst requests at once and probeRate a
	// second. Every host on a link has to look at each ARP request.
	probeRate  = 1000
	probeBurst = 256

	// staleWait is how long a connect waits for the check of a stale entry.
	// It covers a round trip on any local network.
	staleWait = 5 * time.Millisecond

	// arpLockTime is how long Linux keeps an IPv4 entry that has just changed
	// from taking another address (locktime in arp(7)), and a timer tick more.
	arpLockTime = time.Second + 20*time.Millisecond
)

// A sequence is the private state of a flight's goroutine.
type sequence struct {
	*flight
	r         *Resolver
	ticket    arpcache.Ticket[hop, neighbor] // taken before anything was sent
	entry     neighbor                       // the kernel's, as last read
	ownProbes bool                           // the last request was ours, not the kernel's
	grace     *time.Timer                    // releases the connects behind a stale entry
}

// fly asks for a neighbour until it answers. It returns a silent neighbor, not
// an error, if it never does.
func (r *Resolver) fly(f *flight) (neighbor, Origin, error) {
	// Another flight may have ended since our caller looked.
	n, origin, err := r.knownNeighbor(f.route)
	if err != nil || n.silent || f.goal.metBy(n) {
		return n, origin, err
	}
	s := &sequence{r: r, flight: f, ticket: r.neighbors.Begin(f.route.hop), entry: n}

	left, interval := r.config.ProbeTimeout, firstRetry
	for first := true; left > 0; first = false {
		if err := s.request(first); err != nil {
			return neighbor{}, "", err
		}
		if first {
			s.grace = time.AfterFunc(staleWait, f.release)
		}
		wait := min(interval, left)
		if n, err := s.await(wait); err != nil || n.known() {
			return n, OriginProbe, err
		}
		left, interval = left-wait, min(2*interval, maxRetry)
	}

	r.counters.probeTimeouts.Add(1)
	ticket := r.neighbors.Begin(f.route.hop)
	if n, err := r.askNeighbor(f.route); err != nil || f.goal.metBy(n) {
		return n, OriginKernel, err
	} else if !n.known() { // a stale entry stays the answer until the kernel gives it up
		ticket.Store(neighbor{silent: true}, min(silentTTL, r.config.CacheTTL))
	}
	return neighbor{silent: true}, "", nil
}

// request sends one probe, or has the kernel ask where we cannot.
func (s *sequence) request(first bool) error {
	if !first && !s.ownProbes && s.entry.state == routing.NeighborIncomplete {
		return nil // the kernel repeats its own requests
	}
	// AlwaysProbe is paced by the answers of a neighbour that is known to exist.
	if (!first || s.goal != freshAnswer) && !s.r.limiter.Allow() {
		s.release()
		if s.r.limiter.Wait(s.r.life) != nil {
			return errClosed
		}
	}
	s.r.counters.probes.Add(1)
	var err error
	if s.r.canProbe(s.route) {
		err = s.r.sendProbe(s.route)
		// A sandbox may forbid the socket although the capability is there.
		if s.ownProbes = err == nil; s.ownProbes || s.goal != anyAddress {
			return s.explain(err)
		}
	}
	if s.r.system.Solicit(s.route.hop.portIndex, s.route.hop.addr) == nil {
		return nil
	}
	return s.explain(s.r.netns.Do(func() error { return provokeKernel(s.route) }))
}

func (s *sequence) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, errDropped):
		return nil
	case s.r.life.Err() != nil:
		return errClosed
	}
	return cmerr.Wrap(err, cmerr.PhaseNeighbor, "asking for the hardware address of %v on %s", s.route.hop.addr, s.route.port.Name)
}

// await returns the neighbour once it is known, or an unknown one after wait.
func (s *sequence) await(wait time.Duration) (neighbor, error) {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for expired := false; !expired; {
		select {
		case answer := <-s.answers:
			s.grace.Stop()
			return s.accept(answer)
		case <-s.changes:
		case <-timer.C:
			expired = true // read the entry anyway, in case its notification was lost
		case <-s.r.life.Done():
			return neighbor{}, errClosed
		}
		var err error
		if s.entry, err = s.r.askNeighbor(s.route); err != nil || s.goal.metBy(s.entry) {
			return s.entry, err
		}
	}
	return neighbor{}, nil
}

// accept reconciles the answer to our probe with the kernel's table. What the
// kernel has confirmed wins, since that is where packets will go.
func (s *sequence) accept(answer routing.Neighbor) (neighbor, error) {
	if s.r.caps.NetAdmin {
		_ = s.r.kernel.Learn(answer) // if this fails, the kernel asks for itself
	}
	entry, err := s.r.askNeighbor(s.route)
	probed := neighbor{addr: answer.HardwareAddr}
	switch {
	case err != nil:
		return neighbor{}, err
	case !entry.known():
		s.ticket.Store(probed, min(unsharedTTL, s.r.config.CacheTTL))
		return probed, nil
	case entry.addr == probed.addr || entry.pinned || !entry.state.Unconfirmed():
		return entry, nil
	case s.route.hop.addr.Is4() && s.goal != anyAddress:
		return probed, s.outwaitLock()
	}
	return probed, nil
}

// outwaitLock corrects a wrong IPv4 entry that is too young for a reply to
// change it. A second spent here saves the eleven that TCP would need.
func (s *sequence) outwaitLock() error {
	select {
	case <-time.After(arpLockTime):
	case <-s.r.life.Done():
		return errClosed
	}
	select {
	case <-s.answers: // a duplicate of the first
	default:
	}
	if err := s.request(false); err != nil {
		return err
	}
	select {
	case <-s.answers: // the kernel has seen it too
	case <-time.After(firstRetry):
	case <-s.r.life.Done():
		return errClosed
	}
	return nil
}
