//go:build linux

package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

const (
	device   = "eth0"
	clientIP = "192.0.2.1"
	serverIP = "192.0.2.2"

	// patience bounds each wait for a process, beyond the length of a sample.
	patience = 2 * time.Minute
)

// sysctls are the same for every contender.
var sysctls = map[string]string{
	// Under BBR raw TCP is slower on a veth, which would flatter the ratios.
	"net.ipv4.tcp_congestion_control": "reno",

	// Otherwise a sample would depend on how long its connection has rested, and on earlier ones.
	"net.ipv4.tcp_slow_start_after_idle": "0",
	"net.ipv4.tcp_no_metrics_save":       "1",
}

// A lab is two hosts joined by a veth.
type lab struct {
	options
	mtu            int
	client, server *netlab.Host
	last           int                 // of unique
	fills          map[load.Spec]int64 // how many of a program's operations would have filled its last sample
}

// A contender runs one spec. Its processes last until close, where they can.
type contender interface {
	sample() (load.Sample, error)
	close()
}

func newLab(o options, mtu int) (_ *lab, err error) {
	l := &lab{options: o, mtu: mtu, last: 20000, fills: map[load.Spec]int64{}}
	if l.client, err = netlab.NewHost("client"); err != nil {
		return nil, err
	}
	if l.server, err = netlab.NewHost("server"); err != nil {
		l.client.Close()
		return nil, err
	}
	port := func(ip string) netlab.Port { return netlab.Port{Name: device, Addrs: []string{ip + "/24"}, MTU: mtu} }
	err = netlab.Veth(l.client, port(clientIP), l.server, port(serverIP))
	for name, value := range sysctls {
		err = errors.Join(err, l.client.Sysctl(name, value), l.server.Sysctl(name, value))
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) close() {
	l.client.Close()
	l.server.Close()
}

// unique returns a new number, which is also a free port.
func (l *lab) unique() int {
	l.last++
	return l.last
}

func (l *lab) start(spec load.Spec) (contender, error) {
	if _, ok := programs[spec.Stack]; ok {
		return l.startProgram(spec)
	}
	return l.startTeam(spec)
}

// profilePath returns the file for a process's CPU profile, or "" for none.
func (l *lab) profilePath(spec load.Spec, process string) string {
	if l.profiles == "" {
		return ""
	}
	return filepath.Join(l.profiles, fmt.Sprintf("%v-mtu%d.%s.pprof", spec, l.mtu, process))
}

// heats groups the specs that are compared with each other, in order of first
// appearance and without repeats.
func heats(specs []load.Spec) [][]load.Spec {
	var (
		all   [][]load.Spec
		index = map[load.Spec]int{}
		seen  = map[load.Spec]bool{}
	)
	for _, s := range specs {
		if seen[s] {
			continue
		}
		seen[s] = true
		key := heatOf(s)
		if _, ok := index[key]; !ok {
			index[key] = len(all)
			all = append(all, nil)
		}
		all[index[key]] = append(all[index[key]], s)
	}
	return all
}

func heatOf(s load.Spec) load.Spec {
	return load.Spec{Kind: s.Kind, Size: s.Size, Parallel: s.Parallel, QPs: min(s.QPs, 1), OneProcess: s.OneProcess}
}

func describeHeat(s load.Spec) string {
	switch {
	case s.Kind == load.Connect && s.QPs == 0:
		return fmt.Sprintf("connections, %d at once", s.Parallel)
	case s.QPs > 0:
		return fmt.Sprintf("%s, many QPs", s.Kind)
	}
	return fmt.Sprintf("%s, %s", s.Kind, sizeLabel(s.Size))
}
