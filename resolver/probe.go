package resolver

import (
	"cmp"
	"runtime"
	"time"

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

	// answerWait is how long any other request is waited for before TCP is
	// tried. It is generous, since that puts a second request on the wire.
	answerWait = 100 * time.Millisecond

	// A neighbour has as long to answer as the kernel would give it, within
	// these bounds. The second is about how long TCP sends SYNs.
	minProbeTime, maxProbeTime = time.Second, 2 * time.Minute

	// maxLockWait is the longest lock on an ARP entry that is worth waiting
	// out. By then the kernel has begun to check the entry itself.
	maxLockWait = 5 * time.Second
)

// A sequence is the private state of a flight's goroutine.
type sequence struct {
	*flight
	r      *Resolver
	ticket arpcache.Ticket[hop, neighbor] // taken before anything was sent
	entry  neighbor                       // the kernel's, as last read
	grace  *time.Timer                    // marks the flight overdue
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

	left, interval := cmp.Or(r.config.ProbeTimeout, minProbeTime), firstRetry
	for attempt := 0; left > 0; attempt++ {
		if err := s.request(attempt); err != nil {
			return neighbor{}, "", err
		}
		switch {
		case attempt == 0 && f.goal == confirmedAddress:
			s.grace = time.AfterFunc(staleWait, f.markOverdue)
		case attempt == 0:
			s.grace = time.AfterFunc(answerWait, f.markOverdue)
		case attempt == 1 && r.config.ProbeTimeout == 0: // a prompt answer saves reading the settings
			left = min(max(s.timers().Resolve, minProbeTime), maxProbeTime) - firstRetry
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

// timers returns the kernel's settings for the neighbour, or else its defaults.
func (s *sequence) timers() routing.NeighborTimers {
	if s.r.kernel != nil {
		if timers, err := s.r.kernel.NeighborTimers(s.route.hop.portIndex, s.route.hop.addr); err == nil {
			return timers
		}
	}
	return routing.NeighborTimers{Resolve: 3 * time.Second, Lock: time.Second}
}

// request asks once, and fails only if the resolver closes. If our own probe is
// not answered, the kernel is made to ask too: it may choose another source, ask
// a daemon, or accept a reply that we do not.
func (s *sequence) request(attempt int) error {
	canProbe := s.r.canProbe(s.route)
	kernelIdle := !s.entry.known() && (attempt == 0 || s.entry.state != routing.NeighborIncomplete)
	if !canProbe && !kernelIdle {
		return nil // the kernel repeats its own requests
	}
	// AlwaysProbe is paced by the answers of a neighbour that is known to exist.
	if (attempt > 0 || s.goal != freshAnswer) && !s.r.limiter.Allow() {
		s.markOverdue()
		if s.r.limiter.Wait(s.r.life) != nil {
			return errClosed
		}
	}
	s.r.counters.probes.Add(1)
	var asked bool
	switch {
	case !kernelIdle:
		asked = s.probe()
	case attempt == 0:
		// Linux gives a solicited request the port's source and not the flow's,
		// which the neighbour would then not learn. So a SYN gets its turn first.
		asked = s.probe() || s.provoke() || runtime.GOOS != "linux" && s.solicit()
	default:
		asked = s.provoke() || s.solicit() || s.probe()
	}
	if !asked {
		s.markOverdue()
	}
	return nil
}

// probe reports whether it could send a request of our own. A sandbox may forbid
// the socket although the capability is there.
func (s *sequence) probe() bool { return s.r.canProbe(s.route) && s.r.sendProbe(s.route) == nil }

// provoke reports whether it could send a datagram that makes the kernel ask.
func (s *sequence) provoke() bool {
	return s.r.netns.Do(func() error { return provokeKernel(s.route) }) == nil
}

// solicit reports whether the system has agreed to ask.
func (s *sequence) solicit() bool {
	return s.r.system.Solicit(s.route.hop.portIndex, s.route.hop.addr) == nil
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
	const timerTick = 20 * time.Millisecond
	lock := s.timers().Lock
	if lock > maxLockWait {
		return nil
	}
	select {
	case <-time.After(lock + timerTick):
	case <-s.r.life.Done():
		return errClosed
	}
	select {
	case <-s.answers: // a duplicate of the first
	default:
	}
	if err := s.request(1); err != nil {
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
