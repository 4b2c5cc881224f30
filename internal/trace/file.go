package trace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/warpcm/warpcm/internal/escape"
)

// Extension ends the name of every trace.
const Extension = ".jsonl"

// essentialRoom is the part of a file's limit that is kept for its set-up and its end.
// It is also the least that a file counts for, as it is on most disks.
const essentialRoom = 4 << 10

// A directory holds traces, within the limits of its settings.
type directory struct {
	Settings
	append func(d *directory, f *file) error // writes f.pending; tests replace it

	opened bool
	used   int64 // by the traces that were there at first, and by this process's
	count  int   // of the names that have been tried
	warned map[string]bool
}

// A file is one connection's trace. It is open only while it is being written, so
// tracing costs a process one descriptor, and no buffer has to be flushed.
type file struct {
	state    state
	path     string
	identity fs.FileInfo // nil until it exists
	pending  []byte
	touched  bool // by the batch in hand

	size   int64  // beside its essentialRoom
	spare  int    // of its essentialRoom
	missed uint64 // dropped lines that it has yet to mention
}

// open counts the traces that earlier runs have left.
func (d *directory) open() {
	d.opened, d.warned = true, map[string]bool{}
	entries, _ := os.ReadDir(d.Dir) // the first write makes it, or says what is wrong
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), Extension) {
			continue
		}
		if info, err := e.Info(); err == nil {
			d.used += max(info.Size(), essentialRoom)
		}
	}
}

// warn logs each message once.
func (d *directory) warn(message string, attrs ...any) {
	if !d.warned[message] {
		d.warned[message] = true
		slog.Warn(message, append([]any{"directory", d.Dir}, attrs...)...)
	}
}

func (d *directory) warnOfTotal() {
	d.warn("traces are being cut short or left out: remove old ones, or raise "+TotalEnv, "limit", d.Total)
}

// add puts a line, which follows so many dropped ones, in f.pending if the limits allow.
func (d *directory) add(f *file, missed uint64, l *Line) {
	if !d.opened {
		d.open()
	}
	if f.state == waiting {
		if d.used+essentialRoom > d.Total {
			f.state = off
			d.warnOfTotal()
			return
		}
		f.state, f.spare = running, essentialRoom
		d.used += essentialRoom
	}
	f.missed += missed
	essential := l.Event != "" && l.Event.essential()
	if f.state == off || f.state == full && !essential {
		if l.Event != "" {
			f.missed++
		}
		return
	}

	var text []byte
	if f.missed > 0 {
		text = encode(text, &Line{Time: l.Time, Event: Dropped, Count: f.missed})
	}
	if l.Event != "" {
		text = encode(text, l)
	}
	limit := d.take(f, len(text), essential)
	if limit == "" {
		f.pending, f.missed = append(f.pending, text...), 0
		return
	}
	if l.Event != "" {
		f.missed++
	}
	if f.state == running {
		f.state = full
		if notice := encode(nil, &Line{Time: l.Time, Event: Truncated, Limit: limit}); d.take(f, len(notice), true) == "" {
			f.pending = append(f.pending, notice...)
		}
	}
}

// take counts n bytes against the limits, or returns the name of the one that they would pass.
func (d *directory) take(f *file, n int, essential bool) (limit string) {
	switch {
	case essential && n <= f.spare:
		f.spare -= n
	case f.size+int64(n) > d.Size-essentialRoom:
		return SizeEnv
	case d.used+int64(n) > d.Total:
		d.warnOfTotal()
		return TotalEnv
	default:
		f.size += int64(n)
		d.used += int64(n)
	}
	return ""
}

func encode(b []byte, l *Line) []byte {
	text, err := json.Marshal(l)
	if err != nil { // only a year beyond 9999 can cause that
		return b
	}
	if l.Error != nil || l.Process != nil || l.Terms != nil { // the others have only our own words
		text = escape.JSON(text)
	}
	return append(append(b, text...), '\n')
}

// write empties f.pending. A failure ends the trace, whose last line may be cut.
func (d *directory) write(f *file) {
	if len(f.pending) == 0 {
		return
	}
	if err := d.append(d, f); err != nil {
		f.state = off
		d.warn("cannot write a trace; further failures are not logged", "error", err)
	}
	f.pending = nil
}

func appendToFile(d *directory, f *file) error {
	open := f.reopen
	if f.identity == nil {
		open = func() (*os.File, error) { return d.create(f) }
	}
	out, err := open()
	if err != nil {
		return err
	}
	_, err = out.Write(f.pending)
	return cmp.Or(err, out.Close())
}

// create makes a new file that only this user can read. It never opens one that exists.
func (d *directory) create(f *file) (*os.File, error) {
	if err := os.MkdirAll(d.Dir, 0o700); err != nil {
		return nil, err
	}
	for {
		d.count++
		f.path = filepath.Join(d.Dir, fmt.Sprintf("%s-%d-%d%s", programName(), os.Getpid(), d.count, Extension))
		out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) { // an earlier process had this id
			continue
		} else if err != nil {
			return nil, err
		}
		if f.identity, err = out.Stat(); err != nil {
			out.Close()
			return nil, err
		}
		return out, nil
	}
}

// reopen fails if the name has come to mean another file.
func (f *file) reopen() (*os.File, error) {
	out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|openFlags, 0)
	if err != nil {
		return nil, err
	}
	if now, err := out.Stat(); err != nil || !sameFile(now, f.identity) {
		out.Close()
		return nil, fmt.Errorf("%s has been replaced", f.path)
	}
	return out, nil
}

// programName returns the program's name in a form that is safe in a file's.
var programName = sync.OnceValue(func() string {
	const longest = 32
	name := ""
	if len(os.Args) > 0 {
		name = regexp.MustCompile(`[^\w.+-]`).ReplaceAllString(filepath.Base(os.Args[0]), "_")
	}
	return cmp.Or(strings.TrimLeft(name[:min(len(name), longest)], ".-"), "program")
})
