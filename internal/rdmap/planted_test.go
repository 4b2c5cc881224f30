//go:build planted

package rdmap_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// TestSimulatorFindsPlantedFaults builds the core with one fault at a time.
func TestSimulatorFindsPlantedFaults(t *testing.T) {
	for name, fault := range map[string]struct{ file, right, wrong string }{
		"the peer's FIN hides a loss":       {"close.go", "if delivered, _ := c.dataAcked(); !delivered {", "if delivered, _ := c.dataAcked(); !delivered && false {"},
		"flushed work is no loss":           {"loss.go", "return !w.late &&", "return false &&"},
		"a timeout hides a loss":            {"close.go", "n > 1 || !exact {", "n < 0 || !exact {"},
		"a reset hides a loss":              {"loss.go", "if c.tx.dataEnd > 0 {", "if false {"},
		"a failed write drops the input":    {"transmit.go", "if c.rx.stalled == nil && !c.rx.hungUp {", "if true {"},
		"a closed peer is terminated":       {"early.go", "case c.rx.hungUp || c.tx.err != nil:", "case false:"},
		"the stream ends without a hold":    {"opening.go", "if !o.unconfirmed {", "if true {"},
		"a Read completes when it is sent":  {"sendqueue.go", "w != nil && !w.awaiting &&", "w != nil &&"},
		"a Send completes after its answer": {"transmit.go", "N: int32(n)})\n\tc.retire()", "N: int32(n)})"},
		"the ORD is exceeded":               {"sendqueue.go", "sq.responses.Len() >= sq.ord }", "sq.responses.Len() > sq.ord }"},
		"a cancelled Read fills its buffer": {"sendqueue.go", "w.Err = err\n\t\tsq.responses.At(w.ordinal - sq.answered).work = nil", "w.Err = err"},
		"a cancelled Send frees a Read":     {"sendqueue.go", "case sq.postedReadBefore(w):", "case false:"},
		"a cancelled receive drops bytes":   {"recvqueue.go", "early.Buffered.Append(buf[:w.Len])", "early.Buffered.Append(buf[:w.Len/2])"},
		"a long Write loses its place":      {"transmit.go", "h.Offset += uint64(w.Len)", "h.Offset += uint64(w.Len / 2)"},
		"a region stays acquired":           {"receive.go", "c.host.Release()\n\tif c.closing.cause", "if c.closing.cause"},
		"a failed Read fills its buffer":    {"fail.go", "if w == nil || w.Failure == nil {", "if w == nil || w.Failure == nil || w.awaiting {"},
		"a Write is confirmed unseen":       {"confirm.go", "return w.Confirm && w.end > sq.confirm.given", "return w.Confirm && w.end > sq.confirm.asked"},
		"a close waits for ever":            {"close.go", "c.startTimer(finTimer, c.config.CloseTimeout)\n\treturn writingLast", "return holding"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, err := os.ReadFile(fault.file)
			labtest.Check(t, err)
			if n := strings.Count(string(source), fault.right); n != 1 {
				t.Fatalf("%s has %q %d times, so the fault has no one place", fault.file, fault.right, n)
			}
			dir := t.TempDir()
			faulty, overlayFile := filepath.Join(dir, fault.file), filepath.Join(dir, "overlay.json")
			overlay, err := json.Marshal(map[string]map[string]string{"Replace": {fault.file: faulty}})
			labtest.Check(t, err)
			labtest.Check(t, os.WriteFile(overlayFile, overlay, 0o600))
			labtest.Check(t, os.WriteFile(faulty, []byte(strings.Replace(string(source), fault.right, fault.wrong, 1)), 0o600))

			out, _ := exec.Command("go", "test", "-overlay", overlayFile, "-vet=off", "-run", "^TestSimulation$", ".", "-sim.runs", "10000").CombinedOutput()
			finding := regexp.MustCompile(`(seed \d+) fails.*\n\s*(.*)`).FindSubmatch(out)
			if finding == nil {
				t.Fatalf("the simulator did not find it:\n%s", out)
			}
			t.Logf("%s: %s", finding[1], finding[2])
		})
	}
}
