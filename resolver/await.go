package resolver

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"syscall"
	"time"
)

const (
	// maxTrials bounds the trial SYNs whose sockets are open at once.
	maxTrials = 256

	// trialPoll is how often a trial is checked. Its socket drops the answer,
	// so nothing wakes us.
	trialPoll = 10 * time.Millisecond

	// roundTime is how long a Resolve with time to spare waits for a trial
	// before it looks at the route again. It covers any round trip over land.
	roundTime = 400 * time.Millisecond
)

// awaitPath is the neighbour step of Resolve. While ctx has a deadline it goes
// round again, with a new look at the route each time.
func (r *Resolver) awaitPath(ctx context.Context, path *Path, rt *route, dst netip.Addr, q Query) error {
	_, hasLimit := ctx.Deadline()
	var verdict error // of the last round that ran to its end
	for wait := answerWait; ; wait = roundTime {
		silence, err := r.askAround(ctx, path, rt, q, wait)
		if err == nil && silence != "" {
			if hasLimit {
				silence = "in time"
			}
			verdict = cmp.Or(rt.fault(), unreachable(syscall.EHOSTUNREACH, "%v is unreachable: %s %s", rt.path.Destination, rt.silence(), silence))
			if !hasLimit {
				return verdict
			}
			if rt, err = r.beginPath(ctx, path, dst, q, false); err == nil && !r.settled(path, rt, false) {
				continue
			}
		}
		if errors.Is(err, context.DeadlineExceeded) {
			return cmp.Or(verdict, err)
		}
		return err
	}
}

// askAround is one round of asking. If nobody answers, it returns the words for
// when that was. It gives a trial SYN at least the time wait.
func (r *Resolver) askAround(ctx context.Context, path *Path, rt *route, q Query, wait time.Duration) (silence string, err error) {
	var f *flight
	if !rt.noCarrier() {
		n, origin, err := r.knownNeighbor(rt)
		if err == nil && n.known() {
			path.setNeighbor(rt, n, origin)
			return "", nil
		}
		if err == nil && !n.silent {
			f, err = r.join(rt, anyAddress)
		}
		if err != nil {
			return "", err
		}
	}
	if f != nil {
		select {
		case <-f.done:
		case <-f.overdue:
		case <-ctx.Done():
		}
	}
	if f == nil || !f.succeeded() {
		answered, err := r.awaitTrial(ctx, rt, q, f, wait)
		if err != nil {
			return "", err
		}
		if rt.noCarrier() { // it may be back
			if rt, _, err := r.route(rt.path.Destination, question{Query: q}); err == nil && !rt.noCarrier() {
				if *path = rt.path; path.Origin != "" {
					return "", nil
				}
				return r.askAround(ctx, path, rt, q, wait)
			}
		}
		// The SYN has also made the kernel ask, if it went to the next hop.
		if n, _ := r.askNeighbor(rt); n.known() && !rt.noCarrier() {
			path.setNeighbor(rt, n, OriginProbe)
			return "", nil
		}
		if answered {
			path.Origin, path.Predicted = OriginNone, true
			return "", nil
		}
	}
	switch {
	case f == nil:
		return "a moment ago", nil
	case !f.succeeded():
		return "in time", f.err
	}
	path.setNeighbor(rt, f.found, f.origin)
	return "", nil
}

// awaitTrial sends a trial SYN, and reports whether it is answered. Otherwise it
// waits for the end of the flight, if there is one, and unless that succeeds,
// for at least the time wait.
func (r *Resolver) awaitTrial(ctx context.Context, rt *route, q Query, f *flight, wait time.Duration) (answered bool, err error) {
	if err := r.interrupted(ctx, rt); err != nil {
		return false, err
	}
	var (
		t      *trial
		poll   <-chan time.Time
		flying <-chan struct{}
	)
	if r.trials.Add(1) <= maxTrials {
		t = r.startTrial(rt, q)
	}
	if t == nil {
		r.trials.Add(-1)
	} else {
		defer r.trials.Add(-1)
		defer t.close()
		poll = time.Tick(trialPoll)
	}
	if f != nil {
		flying = f.done
	}
	for least := time.After(wait); least != nil || flying != nil; {
		select {
		case <-poll:
		case <-least:
			least = nil
		case <-flying:
			if flying = nil; f.succeeded() {
				return false, nil
			}
		case <-ctx.Done():
			return false, r.interrupted(ctx, rt)
		case <-r.life.Done():
			return false, errClosed
		}
		if t != nil && t.answered() {
			return true, nil
		}
	}
	return false, nil
}
