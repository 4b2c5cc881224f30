package resolver

import (
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
)

// A feature is something that a system may refuse us, or a set of such things.
type feature uint32

const (
	featureRoutes feature = 1 << iota
	featureRules
	featurePorts
	featureNeighbor // one entry, without listing them all
	featureNeighbors
	featureChanges
	featureAnyPorts // the portable list too
	featureProbes
	featureProc

	nativeFeatures = featureRoutes | featureRules | featurePorts | featureNeighbor | featureNeighbors | featureChanges
)

// featureNames is in the order of the features' bits.
var featureNames = []string{
	"route look-ups", "the policy rules", "the table of links", "single neighbour look-ups", "the neighbour table",
	"change notifications", "the list of ports", "sockets for ARP and NDP probes", "/proc",
}

func (f feature) String() string {
	var names []string
	for i, name := range featureNames {
		if f&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

// saidByDefault holds the features that the default logger has been told of. A
// program that makes many resolvers should not hear the same from each.
var saidByDefault atomic.Uint32

// notices says once of each feature that the system refuses it. What is found
// before start is said in one message.
type notices struct {
	logger *slog.Logger // nil for the default

	mu      sync.Mutex // guards the rest
	started bool
	said    atomic.Uint32
	unsaid  feature
	cause   error // of the first plain refusal in unsaid
}

func (n *notices) refused(f feature, cause error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unsaid |= f; !isRefusal(n.cause) {
		n.cause = cause
	}
	if n.started {
		n.say()
	}
}

func (n *notices) start() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.started = true
	n.say()
}

func (n *notices) say() {
	logger, said := n.logger, &n.said
	if logger == nil {
		logger, said = slog.Default(), &saidByDefault
	}
	if news := n.unsaid &^ feature(said.Or(uint32(n.unsaid))); news != 0 {
		logger.Warn("this system refuses "+news.String()+", so warpcm does without", "error", n.cause)
	}
	n.unsaid, n.cause = 0, nil
}
