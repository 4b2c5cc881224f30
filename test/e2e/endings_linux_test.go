package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

var seedFlag = flag.Uint64("seed", 0, "in TestRandomEndingsLoseNothing, play only the round with this seed, many times")

const (
	rounds       = 1600 // for each way in, or half as many under the race detector
	roundsAtOnce = 24

	// leastOfEach is how often each outcome must be seen. The rarest comes once
	// in about 30 rounds.
	leastOfEach = 5
)

// An outcome is something that can become of one party's messages.
type outcome string

const (
	calmClose    outcome = "a close with nothing in its way returned nil"
	lossReported outcome = "messages were lost, and the close said so"
	lossByAbort  outcome = "messages were lost to an Abort"
	discarded    outcome = "the receiver ended first, and discarded messages"
)

func delivered[T ending | intake](how T) outcome {
	return outcome("nil, and a receiver that lagged got everything: " + string(how))
}

var outcomes = []outcome{
	calmClose, lossReported, lossByAbort, discarded,
	delivered(byClose), delivered(byShutdown), delivered(byManager),
	delivered(fromCalls), delivered(fromCQ), delivered(fromSRQ),
}

// TestRandomEndingsLoseNothing ends connections at random moments, with traffic
// both ways. A seed fixes what each party does, but not the timing.
func TestRandomEndingsLoseNothing(t *testing.T) {
	for _, way := range []string{"embedded", "daemon"} {
		t.Run(way, func(t *testing.T) {
			labtest.Run(t, func(t *testing.T, self *labtest.Host) {
				// With small buffers, a slow receiver soon holds its sender back.
				self.Configure(netlab.Port{Name: "lo", MTU: 9000})
				self.Sysctl("net.ipv4.tcp_rmem", "4096 131072 262144")
				self.Sysctl("net.ipv4.tcp_wmem", "4096 65536 262144")
				socket := ""
				if way == "daemon" {
					socket = rig.Daemon(t, self, labtest.Build(t, "cmd/warpcmd"))
				}
				seen := playRounds(t, socket)
				for _, o := range slices.Sorted(maps.Keys(seen)) {
					t.Logf("%4d times %s", seen[o], o)
				}
				if t.Failed() || *seedFlag != 0 {
					return
				}
				for _, o := range outcomes {
					if seen[o] < leastOfEach {
						t.Errorf("the rounds prove too little: only %d times %s", seen[o], o)
					}
				}
			})
		})
	}
}

// playRounds counts the outcomes. It starts no round once one has failed.
func playRounds(t *testing.T, socket string) map[outcome]int {
	var (
		mu    sync.Mutex
		seen  = make(map[outcome]int)
		group errgroup.Group
	)
	group.SetLimit(roundsAtOnce)
	count := rounds
	if labtest.Race() {
		count /= 2
	}
	for n := 0; n < count && !t.Failed(); n++ {
		seed := cmp.Or(*seedFlag, rand.Uint64())
		group.Go(func() error {
			scripts := newScripts(seed)
			got, err := playRound(t.Context(), socket, scripts)
			if err != nil {
				t.Errorf("%v\nthe active side %v\nthe passive side %v\nto replay: go test ./test/e2e -run '%s' -seed %d", err, scripts[0], scripts[1], t.Name(), seed)
			}
			mu.Lock()
			defer mu.Unlock()
			for _, o := range got {
				seen[o]++
			}
			return nil
		})
	}
	_ = group.Wait()
	return seen
}

func playRound(ctx context.Context, socket string, scripts [2]script) (seen []outcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, labtest.Patience)
	defer cancel()
	parties := [2]*party{newParty(scripts[0]), newParty(scripts[1])}
	var params [2]cm.Params
	for i, p := range parties {
		p.peer = parties[1-i]
		if p.manager, err = rig.Open(ctx, socket); err != nil {
			return nil, err
		}
		defer p.manager.Close()
		if params[i].QP, err = p.newQP(); err != nil {
			return nil, err
		}
	}
	l, err := parties[1].manager.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
	if err != nil {
		return nil, err
	}
	conns, err := connect(ctx, parties[0].manager, l, params)
	if err != nil {
		return nil, err
	}
	var (
		faults [2]error
		wg     sync.WaitGroup
	)
	for i, p := range parties {
		p.conn = conns[i]
		wg.Go(func() { faults[i] = p.run(ctx) })
	}
	wg.Wait()
	for i, p := range parties {
		got, broken := judge(p, p.peer)
		seen = append(seen, got...)
		if fault := errors.Join(faults[i], broken); fault != nil {
			err = errors.Join(err, fmt.Errorf("the %s side: %w; %d of its Sends succeeded and %d arrived; its close returned %v; it ended with %v, and the peer with %v",
				[]string{"active", "passive"}[i], fault, p.sent, p.peer.received.Load(), p.verdict, p.conn.Err(), p.peer.conn.Err()))
		}
	}
	return seen, err
}

// judge sets what a sender was told against what its receiver got, which is known
// by now to be a prefix of the messages.
func judge(sender, receiver *party) ([]outcome, error) {
	received := int(receiver.received.Load())
	lost := received < sender.sent
	switch {
	case sender.calm && sender.verdict != nil:
		return nil, errors.New("a close failed with nothing in its way")
	case sender.calm && (sender.sent < len(sender.messages) || lost):
		return nil, errors.New("messages failed with nothing in their way")
	case sender.calm:
		return []outcome{calmClose}, nil
	case lost && receiver.discarded:
		return []outcome{discarded}, nil
	case lost && sender.verdict == nil:
		return nil, errors.New("it was told that all went well, but messages were lost")
	case lost && receiver.conn.Err() == io.EOF: //nolint:errorlint // an orderly close is the bare value
		return nil, errors.New("messages were lost, but its peer saw an orderly close")
	case lost && sender.ending == byAbort:
		return []outcome{lossByAbort}, nil
	case lost:
		return []outcome{lossReported}, nil
	case sender.verdict == nil && sender.behind && receiver.ending == byWaiting:
		return []outcome{delivered(sender.ending), delivered(receiver.intake)}, nil
	}
	return nil, nil
}
