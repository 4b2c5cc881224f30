package timeline

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/warpcm/warpcm/internal/trace"
)

const (
	// maxLine is many times the longest line of a trace.
	maxLine = 64 << 10
	// maxJunk is how many bytes in a row may be no event, before the file is given up.
	maxJunk = 16 << 20
)

var errNoTrace = errors.New("it is not a trace: no line is an event")

// A reader yields a trace's events, and passes over whatever else it meets.
type reader struct {
	in     *bufio.Reader
	number int // of the latest line

	skipped, firstSkipped int  // how many lines were no event, and the number of the first
	cut                   bool // the file ends inside a line
}

func newReader(r io.Reader) *reader { return &reader{in: bufio.NewReaderSize(r, maxLine)} }

// next returns the next event, or io.EOF.
func (r *reader) next() (*trace.Line, error) {
	for junk, tooLong := 0, false; junk < maxJunk; {
		text, err := r.in.ReadSlice('\n')
		junk += len(text)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			tooLong = true
			continue
		case err != nil && (len(text) == 0 || !errors.Is(err, io.EOF)):
			r.cut = r.cut || tooLong
			return nil, err
		}
		r.number++
		l := new(trace.Line)
		switch {
		case !tooLong && json.Unmarshal(text, l) == nil && l.Event != "" && !l.Time.IsZero():
			if l.Process != nil && l.Version > trace.Version {
				return nil, fmt.Errorf("its format has version %d, and this cmctl knows only %d", l.Version, trace.Version)
			}
			return l, nil
		case err != nil:
			r.cut = true
		case len(text) > len("\r\n") || tooLong:
			if r.skipped++; r.skipped == 1 {
				r.firstSkipped = r.number
			}
		}
		tooLong = false
	}
	return nil, fmt.Errorf("it is not a trace: %d MiB of it hold no event", maxJunk>>20)
}
