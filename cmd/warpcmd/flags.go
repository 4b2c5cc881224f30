package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/cm/server"
)

type options struct {
	server      server.Config
	logFormat   string
	logLevel    string
	stopTimeout time.Duration
}

func (o *options) define(f *pflag.FlagSet) {
	c := &o.server
	c.Limits = server.DefaultLimits()
	o.logFormat, o.logLevel, o.stopTimeout = "text", "info", 5*time.Second
	f.SortFlags = false

	f.StringVar(&c.Socket, "socket", "", "the Unix socket's `path` (default /run/warpcm/warpcm.sock for root, else $XDG_RUNTIME_DIR/warpcm/warpcm.sock)")
	f.StringVar(&c.Group, "group", "", "the `group` that may use the socket, by name or number (default: the daemon's)")
	f.BoolVar(&c.AllowOtherNamespaces, "allow-other-namespaces", false, "serve callers from other network namespaces, such as containers")
	f.StringVar(&c.MetricsAddr, "metrics", "", "serve Prometheus metrics on this `address`, such as 127.0.0.1:9174 (default: off)")
	f.Var(choice(&o.logFormat, "text", "json"), "log-format", "the log's format")
	f.Var(choice(&o.logLevel, "debug", "info", "warn", "error"), "log-level", "the least that is logged; debug adds a line for each event")
	f.Var(value[time.Duration]{&o.stopTimeout, "duration", parseTimeout}, "stop-timeout", "how long a stop waits for hosted connections to close in order")

	l := &c.Limits
	f.Var(count(&l.Connections), "max-connections", "the most connections and unanswered requests per user")
	f.Var(count(&l.Listeners), "max-listeners", "the most listeners per user")
	f.Var(value[int64]{&l.HostedMemory, "size", parseSize}, "max-hosted-memory", "the most memory per user for hosted regions and connections, such as 512M")
	f.Var(count(&l.Clients), "max-clients", "the most gRPC connections per user")
	f.Var(count(&l.Calls), "max-calls", "the most open gRPC calls per user")
	f.Lookup("max-hosted-memory").DefValue = fmt.Sprintf("%dG", l.HostedMemory>>30)

	f.BoolVar(&c.Resolver.NoCache, "no-cache", false, "ask the kernel for every route and neighbour")
	f.BoolVar(&c.Resolver.AlwaysProbe, "always-probe", false, "send an ARP or NDP probe before every connect (needs CAP_NET_RAW)")
}

// applyEnvironment sets each flag that was not given from its variable.
func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := "WARPCM_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		text := os.Getenv(name)
		if text == "" || f.Changed || f.Name == "help" || f.Name == "version" || err != nil {
			return
		}
		if bad := f.Value.Set(text); bad != nil {
			err = fmt.Errorf("invalid value %q in %s: %w", text, name, bad)
		}
	})
	return err
}

func (o *options) logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(o.logLevel)) // the flag takes only names that it knows
	opts := &slog.HandlerOptions{Level: level}
	if o.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, opts))
	}
	return slog.New(slog.NewTextHandler(w, opts))
}

// A value is a flag that is read by a function.
type value[T any] struct {
	p     *T
	kind  string
	parse func(string) (T, error)
}

func (v value[T]) String() string { return fmt.Sprint(*v.p) }
func (v value[T]) Type() string   { return v.kind }

func (v value[T]) Set(s string) (err error) {
	*v.p, err = v.parse(s)
	return err
}

func choice(p *string, choices ...string) pflag.Value {
	return value[string]{p, strings.Join(choices, "|"), func(s string) (string, error) {
		if !slices.Contains(choices, s) {
			return "", errors.New("use one of " + strings.Join(choices, ", "))
		}
		return s, nil
	}}
}

func count(p *int) pflag.Value {
	return value[int]{p, "number", func(s string) (int, error) {
		n, err := strconv.ParseInt(s, 10, 32)
		if err != nil || n < 1 {
			return 0, fmt.Errorf("use a whole number from 1 to %d", math.MaxInt32)
		}
		return int(n), nil
	}}
}

func parseTimeout(s string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	if err != nil || d < 0 {
		return 0, errors.New("use a duration such as 5s or 500ms")
	}
	return d, nil
}

// parseSize reads a positive number of bytes, whose suffix is a power of two.
func parseSize(s string) (int64, error) {
	digits := strings.TrimRight(s, "kKmMgGtTiIbB")
	shift, known := map[string]int{
		"": 0, "b": 0, "k": 10, "kib": 10, "m": 20, "mib": 20, "g": 30, "gib": 30, "t": 40, "tib": 40,
	}[strings.ToLower(s[len(digits):])]
	n, err := strconv.ParseInt(digits, 10, 64)
	if !known || err != nil || n < 1 || n > math.MaxInt64>>shift {
		return 0, errors.New("use a size above zero, such as 4096, 64K, 512MiB or 2G")
	}
	return n << shift, nil
}
