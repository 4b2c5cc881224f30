package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/warpcm/warpcm/internal/namespace"
)

const (
	// maxScrapers bounds the descriptors that the metrics address can cost.
	maxScrapers = 32
	// addressRetry is the pause between attempts on an address that is not there yet.
	addressRetry = 500 * time.Millisecond
)

// A metricsEndpoint serves the metrics over HTTP. The zero value serves nothing.
type metricsEndpoint struct {
	http    *http.Server
	addr    atomic.Pointer[netip.AddrPort] // nil until it listens
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// start serves h on addr. If the host does not have that address yet, as at boot,
// it goes on trying in the background.
func (e *metricsEndpoint) start(addr string, h http.Handler, log *logger) error {
	l, err := net.Listen("tcp", addr)
	if err != nil && !mayComeLater(addr, err) {
		return listenError(err, "cannot serve metrics on %q", addr)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", h)
	e.http = &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, MaxHeaderBytes: 16 << 10}
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	if err == nil {
		e.serve(l)
		return nil
	}
	log.Warn("cannot serve metrics yet, and will keep trying", "metrics", addr, "error", err)
	netns := namespace.Current()
	e.serving.Go(func() {
		defer netns.Close()
		if l := awaitAddress(ctx, netns, addr); l != nil {
			e.serve(l)
			log.Info("serving metrics", "metrics", e.address().String())
		}
	})
	return nil
}

// mayComeLater reports whether a failure to listen is for want of an address, a
// network port or a name service.
func mayComeLater(addr string, err error) bool {
	if _, isName := errors.AsType[*net.DNSError](err); isName {
		_, port, _ := net.SplitHostPort(addr)
		_, err := net.LookupPort("tcp", port) // an unknown service gives the same type
		return err == nil
	}
	return errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENODEV) ||
		errors.Is(err, syscall.EINVAL) && strings.Contains(addr, "%") // an unknown zone is taken for none
}

// awaitAddress returns a listener, or nil once ctx has ended.
func awaitAddress(ctx context.Context, netns *namespace.Namespace, addr string) (l net.Listener) {
	for {
		select {
		case <-time.After(addressRetry):
		case <-ctx.Done():
			return nil
		}
		if netns.Do(func() (err error) { l, err = new(net.ListenConfig).Listen(ctx, "tcp", addr); return err }) == nil {
			return l
		}
	}
}

func (e *metricsEndpoint) serve(l net.Listener) {
	e.addr.Store(new(l.Addr().(*net.TCPAddr).AddrPort()))
	e.serving.Go(func() { _ = e.http.Serve(netutil.LimitListener(l, maxScrapers)) }) // it ends only in close
}

// address returns the zero AddrPort while nothing is served.
func (e *metricsEndpoint) address() netip.AddrPort {
	if addr := e.addr.Load(); addr != nil {
		return *addr
	}
	return netip.AddrPort{}
}

func (e *metricsEndpoint) close() {
	if e.http != nil {
		e.stop()
		e.http.Close()
		e.serving.Wait()
	}
}
