//go:build linux

package load

import (
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
)

// A meter measures what this process uses between start and stop.
type meter struct {
	began time.Time
	cpu   time.Duration
	stats runtime.MemStats
}

func (m *meter) start() {
	runtime.ReadMemStats(&m.stats)
	m.cpu, m.began = cpuTime(), time.Now()
}

func (m *meter) stop() Sample {
	s := Sample{Elapsed: time.Since(m.began), CPU: cpuTime() - m.cpu}
	before := m.stats.Mallocs
	runtime.ReadMemStats(&m.stats)
	s.Allocs = m.stats.Mallocs - before
	return s
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// memoryInUse returns the size of the heap and stacks without their garbage.
// Two collections empty the pools, and the second leaves the runtime no
// scavenging to do later.
func memoryInUse() int64 {
	runtime.GC()
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapInuse + stats.StackInuse)
}
