package e2e

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// An ending is how a party ends its connection.
type ending string

const (
	byClose    ending = "Close"
	byShutdown ending = "Shutdown"
	byManager  ending = "Manager.Close"
	byAbort    ending = "Abort"
	byWaiting  ending = "waiting" // it receives until the connection has ended, and then calls Close
)

// An intake is how a party receives.
type intake string

const (
	fromCalls intake = "blocking calls"
	fromCQ    intake = "a CQ"
	fromSRQ   intake = "an SRQ"
)

const (
	mostMessages   = 100
	longestMessage = 128 << 10
)

// A script is what one party to a connection does.
type script struct {
	messages [][]byte
	posts    bool          // it posts its Sends, and takes their completions only afterwards
	answers  bool          // or else it makes one blocking Send after each receive, from the same goroutine
	sendGap  time.Duration // after each message

	intake     intake
	depth      int // of its posted receives
	earlyBytes int
	recvGap    time.Duration

	ending ending
	after  int           // it ends once it has begun this many Sends,
	calm   bool          // and, if calm, once it has all of the peer's messages,
	delay  time.Duration // and then this much later
	limit  time.Duration // for a Shutdown, or as the CloseTimeout
}

func (s script) String() string {
	return fmt.Sprintf("sends %d (posted %v, as answers %v, gap %v); receives from %s (depth %d, early bytes %d, gap %v); ends by %s %v after Send %d (calm %v, limit %v)",
		len(s.messages), s.posts, s.answers, s.sendGap, s.intake, s.depth, s.earlyBytes, s.recvGap, s.ending, s.delay, s.after, s.calm, s.limit)
}

// randomText is what messages are cut from.
var randomText = sync.OnceValue(func() []byte {
	text := make([]byte, 8*longestMessage)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text)
	return text
})

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// newScripts returns the active and the passive side's part in a round.
func newScripts(seed uint64) (scripts [2]script) {
	r := rand.New(rand.NewPCG(seed, 0))
	calm := r.IntN(5) == 0
	for i := range scripts {
		scripts[i] = newScript(r, calm)
	}
	// Only a receiver that stays to the end can show a loss, so most rounds have one.
	if r.IntN(5) > 0 {
		s := &scripts[r.IntN(2)]
		s.ending, s.answers = byWaiting, !calm && r.IntN(3) == 0
	}
	switch i, kind := r.IntN(2), r.IntN(8); {
	case calm:
	case kind == 0:
		straggle(r, &scripts[i], &scripts[1-i])
	case kind == 1:
		flood(r, &scripts[i], &scripts[1-i])
	}
	return scripts
}

// flood has the sender end, with little time, while its kernel still holds
// messages. That is when an ending can lose some.
func flood(r *rand.Rand, sender, receiver *script) {
	sender.messages = newMessages(r, mostMessages/2, longestMessage)
	sender.sendGap, sender.after, sender.limit = 0, len(sender.messages)*3/4, time.Millisecond
	sender.ending, sender.posts, sender.answers = pick(r, byClose, byShutdown, byManager, byAbort, byAbort), false, false
	receiver.earlyBytes, receiver.recvGap, receiver.ending = 1<<10, 2*time.Millisecond, byWaiting
}

// straggle makes a case that chance seldom would. The sender's messages all fit
// in the receiver's kernel, and its close outlasts a delayed acknowledgement but
// not the receiver. That goes on sending, and so draws a reset.
func straggle(r *rand.Rand, sender, receiver *script) {
	const gap = 3 * time.Millisecond
	sender.messages, receiver.messages = newMessages(r, mostMessages/2, 512), newMessages(r, mostMessages/2, 16)
	sender.sendGap, sender.after, sender.limit = 0, len(sender.messages), 20*gap
	sender.ending, sender.answers = pick(r, byClose, byShutdown, byManager), false
	receiver.answers = r.IntN(2) == 0
	receiver.sendGap, receiver.recvGap, receiver.ending = gap, gap, byWaiting
}

func newMessages(r *rand.Rand, count, longest int) [][]byte {
	text, messages := randomText(), make([][]byte, count)
	for n := range messages {
		size := r.IntN(longest>>r.IntN(5) + 1)
		messages[n] = text[r.IntN(len(text)-size):][:size]
	}
	return messages
}

func newScript(r *rand.Rand, calm bool) script {
	upTo := func(d time.Duration) time.Duration { return time.Duration(r.Int64N(int64(d))) }
	s := script{
		messages: newMessages(r, r.IntN(mostMessages+1), pick(r, 16, 4<<10, longestMessage)),
		posts:    r.IntN(2) == 0,
		sendGap:  pick(r, 0, 0, upTo(2*time.Millisecond)),

		intake:     pick(r, fromCalls, fromCQ, fromSRQ),
		depth:      1 + r.IntN(4),
		earlyBytes: pick(r, 0, 1<<10, 64<<10),
		recvGap:    pick(r, 0, upTo(time.Millisecond), upTo(3*time.Millisecond)),

		ending: pick(r, byClose, byClose, byShutdown, byShutdown, byManager, byAbort),
		calm:   calm,
		delay:  pick(r, 0, upTo(5*time.Millisecond)),
		limit:  pick(r, upTo(time.Millisecond), upTo(20*time.Millisecond), upTo(200*time.Millisecond)) + 1,
	}
	s.after = pick(r, len(s.messages), r.IntN(len(s.messages)+1))
	if s.ending != byShutdown {
		s.limit = pick(r, s.limit, labtest.Patience)
	}
	if calm {
		s.ending, s.after, s.limit = pick(r, byClose, byShutdown, byManager), len(s.messages), labtest.Patience
	}
	return s
}
