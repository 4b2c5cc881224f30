package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/timeline"
	"github.com/warpcm/warpcm/internal/trace"
)

func (a *app) traceCommand() *cobra.Command {
	var o timeline.Options
	cmd := &cobra.Command{
		Use:   "trace FILE|DIR...",
		Short: "Draw the trace of a connection as a timeline",
		Long: `Draw traces as timelines: the steps of the set-up, each work request with the
time that it took, the messages in both directions, and the end. A directory
stands for all its traces, and - for standard input.

To record traces, set WARPCM_TRACE to a directory for any program that uses
warpcm, or use cmctl run --trace. Each connection gets a file of JSON lines.`,
		Example: `  WARPCM_TRACE=traces cmctl connect node2:7174 --send hi --recv 1
  cmctl run --trace traces -- rping -c -a 192.0.2.2 -C 3
  cmctl trace traces
  cmctl trace --summary traces`,
		Args:              arguments(1, math.MaxInt, "a trace, or a directory of traces"),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.drawTraces(cmd.Context(), args, cmd.InOrStdin(), o)
		},
	}
	cmd.Flags().BoolVar(&o.Summary, "summary", false, "show only the set-up, the end and the totals")
	cmd.Flags().BoolVar(&o.Unfolded, "all", false, "give every event a row, and fold none together")
	return cmd
}

// drawTraces draws all that it can, and fails if there was any that it could not.
func (a *app) drawTraces(ctx context.Context, args []string, stdin io.Reader, o timeline.Options) error {
	var last error
	note := func(err error) {
		if err != nil && last != nil {
			a.printError(last, "")
		}
		last = cmp.Or(err, last)
	}
	drawn := false
	for _, arg := range args {
		paths, err := tracesIn(arg)
		note(err)
		for _, path := range paths {
			if ctx.Err() != nil {
				return cmerr.Wrap(ctx.Err(), "", "stopped reading the traces")
			}
			if drawn {
				a.out.Linef("")
			}
			err := a.drawTrace(ctx, path, stdin, o)
			drawn = err == nil
			note(err)
		}
	}
	return last
}

func (a *app) drawTrace(ctx context.Context, path string, stdin io.Reader, o timeline.Options) error {
	// A pipe can block both the open and a read, and neither can be called off.
	r, w := io.Pipe()
	defer r.Close()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
	go func() { w.CloseWithError(copyFile(w, path, stdin)) }()
	if err := timeline.Draw(a.out, path, r, o); err != nil {
		return unreadable(path, err)
	}
	return nil
}

func copyFile(w io.Writer, path string, from io.Reader) error {
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		from = f
	}
	_, err := io.Copy(w, from)
	return err
}

// tracesIn returns the traces in a directory, or else path itself.
func tracesIn(path string) (paths []string, _ error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // opening it says why
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	// Names hold process ids and counts, which are to sort as numbers.
	number, keys := regexp.MustCompile(`\d+`), map[string]string{}
	for _, e := range entries {
		if name := filepath.Join(path, e.Name()); e.Type().IsRegular() && strings.HasSuffix(name, trace.Extension) {
			keys[name] = number.ReplaceAllStringFunc(e.Name(), func(n string) string { return strings.Repeat("0", max(10-len(n), 0)) + n })
			paths = append(paths, name)
		}
	}
	if len(paths) == 0 {
		return nil, unreadable(path, errors.New("it has no "+trace.Extension+" file, so no connection has been traced there"))
	}
	slices.SortFunc(paths, func(a, b string) int { return cmp.Compare(keys[a], keys[b]) })
	return paths, nil
}

func unreadable(path string, err error) error {
	return fileError(err, "cannot read", path, "Traces come from a program that has WARPCM_TRACE=DIR set, and only its user can read them.")
}

// fileError returns the error for a file, whose faults are no stream's.
func fileError(err error, doing, path, advice string) error {
	if e, ok := errors.AsType[*os.PathError](err); ok {
		err = e.Err // the rest only repeats the name
	}
	code := cmerr.CodeOf(err)
	if code != cmerr.Permission && code != cmerr.Canceled && code != cmerr.Limit {
		code = cmerr.Invalid
	}
	return doctor.WithAdvice(cmerr.New(code, "", "%s %q: %w", doing, path, err), advice)
}

// traceDirectory checks the settings of tracing, given or inherited, and returns the
// absolute path of a directory that can be written, or "".
func traceDirectory(flag string, given bool) (string, error) {
	source, dir := "--trace", flag
	if !given {
		source, dir = trace.DirEnv, os.Getenv(trace.DirEnv)
	} else if strings.TrimSpace(dir) == "" {
		return "", usagef("--trace needs a directory")
	}
	settings, err := trace.ReadSettings(dir)
	if err != nil {
		return "", usagef("%s: %v", source, err)
	}
	if settings.Dir == "" {
		return "", nil
	}
	var probe *os.File
	if err = os.MkdirAll(settings.Dir, 0o700); err == nil {
		probe, err = os.CreateTemp(settings.Dir, ".probe")
	}
	if err == nil {
		err = errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	if err != nil {
		return "", fileError(err, "cannot write traces in", dir, "Give "+source+" a directory that this user may make, or write in.")
	}
	return settings.Dir, nil
}
