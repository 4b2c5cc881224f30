package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

const (
	// answerTimeout is how long a client has to describe its handed-off connections.
	answerTimeout = 2 * time.Second
	// maxQuestion is how many connections it is asked about at once. The answer then fits
	// callBuffer, so that asking cannot end the call of a user who is at the limit on memory.
	maxQuestion = 8
)

// questions holds what an attachment has asked its client. Only one question is open at a
// time, so a client that never answers costs one, however often it is inspected.
type questions struct {
	mu   sync.Mutex // guards open
	open *question  // or nil
}

type question struct {
	due      time.Time
	answered chan struct{} // closed once answer is set
	answer   *pb.Inspected
}

// begin returns the open question, and whether it has just been opened for the caller.
func (qs *questions) begin() (_ *question, ours bool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if ours = qs.open == nil; ours {
		qs.open = &question{due: time.Now().Add(answerTimeout), answered: make(chan struct{})}
	}
	return qs.open, ours
}

// answer closes the open question, if there is one.
func (qs *questions) answer(m *pb.Inspected) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q := qs.open; q != nil {
		qs.open, q.answer = nil, m
		close(q.answered)
	}
}

// answersQuestions reports whether the client is of a version that does.
func (a *attachment) answersQuestions() bool {
	return len(metadata.ValueFromIncomingContext(a.stream.Context(), rpc.AnswersInspect)) > 0
}

// ask returns the client's description of up to maxQuestion connections. That is nil if ctx
// ends first, or the client has been silent for answerTimeout, and empty if the client has left.
func (a *attachment) ask(ctx context.Context, ids []uint64) *pb.Inspected {
	for ctx.Err() == nil {
		q, ours := a.questions.begin()
		if ours {
			go a.send(&pb.AttachResponse{Event: &pb.AttachResponse_Inspect{Inspect: &pb.Inspect{Ids: ids}}})
		}
		select {
		case <-q.answered:
			if ours {
				return q.answer
			}
		case <-a.ctx.Done():
			return new(pb.Inspected)
		case <-time.After(time.Until(q.due)):
			return nil
		case <-ctx.Done():
		}
	}
	return nil
}
