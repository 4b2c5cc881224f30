package stream_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestInspectFindsAReaderThatHasStopped(t *testing.T) {
	r := newRig(t)
	writer, reader := r.pair(stream.Config{ReadBuffer: 64 << 10})
	await := func(c *stream.Conn, want ...transport.Wait) {
		t.Helper()
		labtest.Eventually(t, func() error {
			if got := c.Inspect().Waits; !slices.Equal(got, want) {
				return fmt.Errorf("the waits are %v, want %v", got, want)
			}
			return nil
		})
	}
	data := noise(1 << 20)
	written := background(func() error {
		if _, err := writer.Write(data); err != nil {
			return err
		}
		return writer.CloseWrite()
	})
	await(writer, transport.WaitPeerWindow)
	await(reader, transport.WaitClient)
	r.readToEOF(reader, data)
	r.ok(written())
	await(writer)
	await(reader)
}
