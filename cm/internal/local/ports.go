package local

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// watchPorts feeds b.ports from one of the resolver's watchers, so that adding a
// watcher of ours cannot fail and costs no reading of the ports.
func (b *Backend) watchPorts() error {
	started := make(chan struct{})
	defer close(started)
	ports, _, err := b.resolver.WatchPorts(func(e resolver.PortEvent) {
		<-started
		b.ports.Apply(e)
	})
	b.ports.Reset(ports)
	return err
}

// WatchPorts implements [backend.Backend].
func (b *Backend) WatchPorts(f func(resolver.PortEvent)) (stop func()) { return b.ports.WatchPorts(f) }

// portName returns the name of the port with that index, or else the index.
func (b *Backend) portName(index int) string {
	if name := b.ports.Name(index); name != "" {
		return name
	}
	ports, _ := b.resolver.Ports() // the watcher has yet to hear of it
	if i := slices.IndexFunc(ports, func(p routing.Port) bool { return p.Index == index }); i >= 0 {
		return ports[i].Name
	}
	return strconv.Itoa(index)
}

// portIndex returns the index of the port that a device or zone names, or 0. It
// need not ask the kernel if that is the path's port.
func (b *Backend) portIndex(name string, path *resolver.Path) int {
	switch name {
	case "":
		return 0
	case path.Port:
		return path.PortIndex
	}
	port, _ := b.resolver.Port(name)
	return port.Index
}

// follow ties t to what a connection depends on, given its path and its query.
func (b *Backend) follow(t *backend.Task, info *backend.Info, q resolver.Query) {
	info.Device = b.portIndex(cmp.Or(info.Remote.Addr().Zone(), q.Source.Zone(), q.Device), &info.Path)
	t.DependOn(info.Dependence())
}
