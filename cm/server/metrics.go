package server

import (
	"runtime"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/internal/rpc"
	"github.com/warpcm/warpcm/internal/version"
	"github.com/warpcm/warpcm/transport"
)

// metrics holds the daemon's counters. Every label's values are a fixed set:
// none comes from a peer, a client or the name of a port.
type metrics struct {
	steps       *prometheus.HistogramVec
	established *prometheus.CounterVec
	failures    *prometheus.CounterVec
	refusals    *prometheus.CounterVec

	sent, received, written, read prometheus.Counter
	totals                        totals

	endpoint metricsEndpoint
}

func startMetrics(addr string, s *Server) (*metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	hosted := counter("warpcm_hosted_bytes_total", "Payload that hosted clients sent, received, wrote and read.", "op")
	m := &metrics{
		steps: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "warpcm_setup_seconds",
			Help:    "Time that established connections spent in each step of set-up.",
			Buckets: prometheus.ExponentialBuckets(16e-6, 4, 11),
		}, []string{"step"}),
		established: counter("warpcm_established_total", "Connections established.", "kind", "role"),
		failures:    counter("warpcm_failures_total", "Set-ups, listeners and connections that failed.", "code", "phase"),
		refusals:    counter("warpcm_refusals_total", "Calls refused for lack of permission or for a limit.", "code"),
		sent:        hosted.WithLabelValues("send"),
		received:    hosted.WithLabelValues("recv"),
		written:     hosted.WithLabelValues("write"),
		read:        hosted.WithLabelValues("read"),
	}
	m.startAtZero()
	registry.MustRegister(sampler{s, &m.totals})
	if addr == "" {
		return m, nil
	}
	return m, m.endpoint.start(addr, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), s.log)
}

// startAtZero makes every labelled series. One that appeared with its first event
// would hide that event from rate() and increase().
func (m *metrics) startAtZero() {
	for _, kind := range []pb.Kind{pb.Kind_KIND_HOSTED, pb.Kind_KIND_HANDED_OFF} {
		m.established.WithLabelValues(kinds.Name(kind), "active")
		m.established.WithLabelValues(kinds.Name(kind), "passive")
	}
	m.refusals.WithLabelValues(string(cmerr.Permission))
	m.refusals.WithLabelValues(string(cmerr.Limit))
	for code, phase := range rpc.CodesAndPhases {
		m.failures.WithLabelValues(string(code), string(phase))
	}
	for step := range (cm.Steps{Route: 1, Neighbor: 1, Bind: 1, TCP: 1, Handshake: 1, Nop: 1}).All() {
		m.steps.WithLabelValues(string(step))
	}
}

func (m *metrics) countOperation(op transport.Op, bytes int) {
	switch op {
	case transport.Send, transport.SendInvalidate:
		m.sent.Add(float64(bytes))
	case transport.Write, transport.WriteImmediate:
		m.written.Add(float64(bytes))
	case transport.Read:
		m.read.Add(float64(bytes))
	default:
	}
}

func (m *metrics) observe(event pb.EventType, r *record, err error) {
	if err != nil {
		e := rpc.AsError(err)
		m.failures.WithLabelValues(string(e.Code), string(e.Phase)).Inc()
	}
	if event != pb.EventType_EVENT_TYPE_ESTABLISHED {
		return
	}
	role := "active"
	if r.link.Handover.Passive {
		role = "passive"
	}
	m.established.WithLabelValues(kinds.Name(r.kind), role).Inc()
	for step, d := range cm.Steps(r.link.Info.Steps).All() {
		m.steps.WithLabelValues(string(step)).Observe(d.Seconds())
	}
}

// A sampler collects the figures that other parts keep anyway.
type sampler struct {
	s      *Server
	totals *totals
}

// Describe describes nothing, which makes this an unchecked collector.
func (sampler) Describe(chan<- *prometheus.Desc) {}

func (p sampler) Collect(out chan<- prometheus.Metric) {
	// labels has names and values, in turn.
	emit := func(t prometheus.ValueType, name, help string, value float64, labels ...string) {
		pairs := prometheus.Labels{}
		for pair := range slices.Chunk(labels, 2) {
			pairs[pair[0]] = pair[1]
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, pairs), t, value)
	}
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

	stats := p.s.backend.Resolver().Stats()
	for origin, n := range stats.Resolutions {
		emit(counter, "warpcm_resolutions_total", "Resolutions, by where the hardware address came from.", float64(n), "origin", string(origin))
	}
	emit(counter, "warpcm_resolution_failures_total", "Resolutions that failed.", float64(stats.Failures))
	emit(counter, "warpcm_probes_total", "ARP and NDP requests sent, or asked of the kernel.", float64(stats.Probes))
	emit(counter, "warpcm_probe_timeouts_total", "Series of probes that nobody answered.", float64(stats.ProbeTimeouts))
	emit(counter, "warpcm_netlink_overflows_total", "Times that the kernel dropped notifications.", float64(stats.Overflows))
	emit(gauge, "warpcm_cached_neighbors", "Neighbours in the cache.", float64(stats.CachedNeighbors))

	emit(counter, "warpcm_log_dropped_lines_total", "Log lines that could not be written in time.", float64(p.s.log.dropped.Load()))

	counts := p.s.table.count()
	for kind := pb.Kind_KIND_LISTENER; kind <= pb.Kind_KIND_HANDED_OFF; kind++ {
		emit(gauge, "warpcm_connections", "Listeners, requests and connections.", float64(counts[kind]), "kind", kinds.Name(kind))
	}
	for i, n := range p.totals.read(p.s.table) {
		series := counterSeries[i]
		emit(counter, series.name, series.help, float64(n), series.labels...)
	}

	for r := range resourceCount {
		name := resourceNames.Name(resources[r].key)
		emit(gauge, "warpcm_quota_limit", "The most of a resource that each user may hold.", float64(p.s.quotas.limits[r]), "resource", name)
		emit(gauge, "warpcm_quota_used", "How much of a resource all users hold.", float64(p.s.quotas.total(r)), "resource", name)
		emit(gauge, "warpcm_quota_used_max", "The most of a resource that any one user holds.", float64(p.s.quotas.most(r)), "resource", name)
	}
	emit(gauge, "warpcm_hosted_memory_bytes", "Memory counted against --max-hosted-memory, for all users.", float64(p.s.quotas.total(hostedMemory)))
	emit(gauge, "warpcm_clients", "gRPC connections to the daemon's socket.", float64(p.s.quotas.total(clients)))
	emit(gauge, "warpcm_build_info", "Always 1. Its labels give the daemon's version, and that of Go.", 1, "version", version.String(), "goversion", runtime.Version())
}
