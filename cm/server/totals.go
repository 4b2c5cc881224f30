package server

import (
	"sync"

	"github.com/warpcm/warpcm/transport"
)

// A series is one of a connection's counters, as a metric.
type series struct {
	name, help string
	labels     []string // names and values, in turn
	of         func(*transport.Snapshot) uint64
}

// counterSeries lists the counters that are summed over all hosted connections. Those of a
// handed-off connection are in its owner's process, and the metrics take no client's word.
var counterSeries = func() []series {
	const served = "Payload that peers read from and wrote to hosted regions."
	list := []series{
		{"warpcm_served_bytes_total", served, []string{"op", "read"}, func(s *transport.Snapshot) uint64 { return s.Served.ReadBytes }},
		{"warpcm_served_bytes_total", served, []string{"op", "write"}, func(s *transport.Snapshot) uint64 { return s.Served.WriteBytes }},
		{"warpcm_recv_stalls_total", "Times that a hosted connection stopped reading for want of a receive.", nil, func(s *transport.Snapshot) uint64 { return s.RecvStalls }},
	}
	for direction, traffic := range map[string]func(*transport.Snapshot) transport.Traffic{
		"sent":     func(s *transport.Snapshot) transport.Traffic { return s.Sent },
		"received": func(s *transport.Snapshot) transport.Traffic { return s.Received },
	} {
		add := func(name, help string, of func(transport.Traffic) uint64, labels ...string) {
			list = append(list, series{name, help, append(labels, "direction", direction), func(s *transport.Snapshot) uint64 { return of(traffic(s)) }})
		}
		const operations, help = "warpcm_operations_total", "Sends, Writes, Reads and atomics of hosted connections."
		add("warpcm_stream_bytes_total", "Bytes of hosted connections' TCP streams.", func(t transport.Traffic) uint64 { return t.Bytes })
		add("warpcm_fpdus_total", "Frames of hosted connections.", func(t transport.Traffic) uint64 { return t.FPDUs })
		add(operations, help, func(t transport.Traffic) uint64 { return t.Sends }, "op", "send")
		add(operations, help, func(t transport.Traffic) uint64 { return t.Writes }, "op", "write")
		add(operations, help, func(t transport.Traffic) uint64 { return t.Reads }, "op", "read")
		add(operations, help, func(t transport.Traffic) uint64 { return t.Atomics }, "op", "atomic")
	}
	return list
}()

// counts has a value for each of counterSeries.
type counts [15]uint64

// totals sums the hosted connections' counters. It is brought up to date when the metrics
// are read and when a connection ends, so an operation pays nothing for it.
type totals struct {
	mu  sync.Mutex // guards sum, and each hosted connection's counted
	sum counts
}

// update adds what h has done since its last update.
func (t *totals) update(h *hosted) {
	s := h.qp.Inspect()
	var now counts
	for i, series := range counterSeries {
		now[i] = series.of(&s)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, n := range now {
		if n > h.counted[i] { // another update may have overtaken this one
			t.sum[i] += n - h.counted[i]
			h.counted[i] = n
		}
	}
}

// read returns the sums over the connections that have ended, and those in the table.
func (t *totals) read(table *table) counts {
	var live []*hosted
	table.each(func(e *entry) {
		if e.hosted != nil {
			live = append(live, e.hosted)
		}
	})
	for _, h := range live {
		t.update(h)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sum
}
