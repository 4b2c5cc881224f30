package transport

import (
	"errors"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// The test holds a long copy open, as a ReadAt of a large region does.
func TestLongCopyHoldsUpOnlyItsRegion(t *testing.T) {
	ctx := patient(t)
	writer, target := pair(t, QPConfig{}, QPConfig{})
	reader, source := pair(t, QPConfig{}, QPConfig{})
	memory := []byte("old")
	mr, err := target.Register(memory, RemoteRead|RemoteWrite)
	labtest.Check(t, err)
	other, err := source.Register([]byte("abc"), RemoteRead)
	labtest.Check(t, err)

	end := mr.beginLongCopy(RemoteWrite | RemoteAtomic)
	got := make([]byte, 3)
	labtest.Check(t, writer.Read(ctx, got, mr.Remote()))
	labtest.Check(t, writer.Write(ctx, []byte("new"), mr.Remote()))
	labtest.Eventually(t, func() error {
		if target.Stats().Received.FPDUs < 2 {
			return errors.New("the Write has not arrived")
		}
		return nil
	})
	labtest.Check(t, reader.Read(ctx, got, other.Remote()))
	if string(memory) != "old" || string(got) != "abc" {
		t.Errorf("during the copy the region holds %q, and another gave %q", memory, got)
	}

	end()
	if labtest.Check(t, writer.Read(ctx, got, mr.Remote())); string(got) != "new" {
		t.Errorf("after the copy the region holds %q", got)
	}
}
