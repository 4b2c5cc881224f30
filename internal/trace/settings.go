package trace

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"github.com/warpcm/warpcm/internal/input"
)

// The variables that control tracing.
const (
	DirEnv     = "WARPCM_TRACE"
	SizeEnv    = "WARPCM_TRACE_SIZE"
	TotalEnv   = "WARPCM_TRACE_TOTAL"
	KeysEnv    = "WARPCM_TRACE_KEYS"
	PayloadEnv = "WARPCM_TRACE_PAYLOAD"
)

const (
	defaultSize  = 16 << 20
	defaultTotal = 256 << 20
	leastSize    = 2 * essentialRoom
)

// Settings say where traces go, and what they hold.
type Settings struct {
	Dir           string // absolute; empty if tracing is off
	Size, Total   int64  // the most bytes in one file, and in the directory
	Keys, Payload bool
}

// ReadSettings returns the settings for the directory dir and the rest of the environment.
// What is wrong is named in the error, and has its default.
func ReadSettings(dir string) (Settings, error) {
	s := Settings{Size: defaultSize, Total: defaultTotal}
	if strings.TrimSpace(dir) == "" {
		return s, nil
	}
	on, err := input.Bool(dir)
	switch {
	case err != nil, len(dir) == 1 && unicode.IsLetter(rune(dir[0])): // "t" is a likelier directory than a "true"
	case on:
		return s, fmt.Errorf("%q is not taken for a directory; name one, such as /tmp/traces or ./%s", dir, strings.TrimSpace(dir))
	default:
		return s, nil
	}
	s.Dir, err = filepath.Abs(dir) // the program may change its directory
	return s, cmp.Or(err, errors.Join(
		read(&s.Size, SizeEnv, size), read(&s.Total, TotalEnv, size),
		read(&s.Keys, KeysEnv, input.Bool), read(&s.Payload, PayloadEnv, input.Bool),
	))
}

func read[T any](to *T, name string, parse func(string) (T, error)) error {
	text := os.Getenv(name)
	if text == "" {
		return nil
	}
	v, err := parse(text)
	if err != nil {
		return fmt.Errorf("%s is %.64q: %w", name, text, err)
	}
	*to = v
	return nil
}

func size(text string) (int64, error) {
	n, err := input.Size(text)
	if err == nil && n < leastSize {
		err = fmt.Errorf("give at least %dK, such as 16M", leastSize>>10)
	}
	return n, err
}

var (
	choosing sync.Mutex // guards chosenBy, and is held to set chosen
	chosenBy [5]string  // the variables' values
	chosen   atomic.Pointer[sink]
)

// current returns the sink that the environment asks for, or nil.
func current() *sink {
	dir := os.Getenv(DirEnv)
	if dir == "" {
		return nil
	}
	values := [...]string{dir, os.Getenv(SizeEnv), os.Getenv(TotalEnv), os.Getenv(KeysEnv), os.Getenv(PayloadEnv)}
	choosing.Lock()
	defer choosing.Unlock()
	if values == chosenBy {
		return chosen.Load()
	}
	settings, err := ReadSettings(dir)
	if privileged() {
		settings.Dir, err = "", errors.New("a setuid, setgid or setcap program writes no traces")
	}
	if err != nil {
		slog.Warn("ignoring a setting of "+DirEnv, "error", err)
	}
	var s *sink
	if settings.Dir != "" {
		s = newSink(settings)
	}
	chosenBy = values
	chosen.Store(s)
	return s
}
