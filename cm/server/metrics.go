package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/internal/rpc"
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

	endpoint metricsEndpoint
}

func startMetrics(addr string, s *Server) (*metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), sampler{s})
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
	if addr == "" {
		return m, nil
	}
	return m, m.endpoint.start(addr, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), s.log)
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
type sampler struct{ s *Server }

// Describe describes nothing, which makes this an unchecked collector.
func (sampler) Describe(chan<- *prometheus.Desc) {}

func (p sampler) Collect(out chan<- prometheus.Metric) {
	// label is empty, or a name and a value.
	emit := func(t prometheus.ValueType, name, help string, value float64, label ...string) {
		n := len(label) / 2
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, label[:n], nil), t, value, label[n:]...)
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

	emit(counter, "warpcm_log_dropped_lines_total", "Log lines that could not be written in time.", float64(p.s.log.dropped()))

	counts := p.s.table.count()
	for kind := pb.Kind_KIND_LISTENER; kind <= pb.Kind_KIND_HANDED_OFF; kind++ {
		emit(gauge, "warpcm_connections", "Listeners, requests and connections.", float64(counts[kind]), "kind", kinds.Name(kind))
	}
	emit(gauge, "warpcm_hosted_memory_bytes", "Memory counted against --max-hosted-memory, for all users.", float64(p.s.quotas.total(hostedMemory)))
	emit(gauge, "warpcm_clients", "gRPC connections to the daemon's socket.", float64(p.s.quotas.total(clients)))
}
