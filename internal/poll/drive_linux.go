package poll

import "context"

// DriveByNetpoller makes Drive wait as in the mode [Netpoll]. It must precede Join.
func (s *Socket) DriveByNetpoller() { s.driveMode = Netpoll }

// Drive waits until the socket is ready for want, and then has the task take
// steps, on the caller's goroutine, until it is finished or ctx ends. It fails only
// if it cannot wait.
func (s *Socket) Drive(ctx context.Context, want Readiness, task Task) error {
	if err := s.Join(); err != nil {
		return err
	}
	if s.wake == nil {
		s.wake = make(chan struct{}, 1)
	}
	// The last step may leave input, and no event would say so again.
	defer s.news.Or(uint32(Readable))
	for ; want != 0 && ctx.Err() == nil; want = task.Step() {
		if err := s.watch(s.set, want); err != nil {
			return err
		}
		for s.reported.Clear(); s.takeNews(want) == 0; s.reported.Clear() {
			if s.driveMode != Netpoll {
				if Lead(ctx, &s.reported, nil); s.reported.IsSet() {
					continue
				}
				s.asleep.Store(true)
			}
			select {
			case <-s.wake:
			case <-ctx.Done():
			}
			if s.asleep.Store(false); ctx.Err() != nil {
				return nil
			}
		}
	}
	return nil
}

// takeNews returns which of want have been reported, and forgets them. A hang-up
// lasts.
func (s *Socket) takeNews(want Readiness) Readiness {
	return Readiness(s.news.And(^uint32(want&^Hangup))) & want
}
