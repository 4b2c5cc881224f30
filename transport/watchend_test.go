package transport

import (
	"errors"
	"io"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
)

func TestWatchEnd(t *testing.T) {
	watch := func(qp *QP, want error) (closes *int) {
		closes = new(int)
		qp.WatchEnd(func(cause error, closed bool) {
			if !errors.Is(cause, want) || *closes > 0 {
				t.Errorf("after %d last calls, got %v, want %v", *closes, cause, want)
			}
			if closed {
				*closes++
			}
		})
		return closes
	}
	a, b := pair(t, QPConfig{}, QPConfig{})
	ours, theirs := watch(a, cmerr.Closed), watch(b, io.EOF)
	if err := errors.Join(a.Close(), b.WaitClosed(patient(t))); err != nil {
		t.Fatal(err)
	}
	if late := watch(b, io.EOF); *ours != 1 || *theirs != 1 || *late != 1 {
		t.Errorf("the closer was told %d times, its peer %d, and a late watcher %d", *ours, *theirs, *late)
	}
}
