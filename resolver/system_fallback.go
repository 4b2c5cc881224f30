package resolver

import (
	"errors"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/namespace"
	"github.com/warpcm/warpcm/routing"
)

// A fallback is the system that a resolver uses. It puts each question to the
// native one, and gives the portable answer if that is missing or refuses.
type fallback struct {
	native  system // nil if there is none
	netns   *namespace.Namespace
	notices *notices

	lacks  feature     // what is not worth asking for; fixed once the resolver is made
	listed atomic.Bool // the ports have been listed at least once
}

// newFallback opens the calling thread's system, and returns its Kernel too.
func newFallback(open opener, netns *namespace.Namespace, n *notices) (*fallback, *routing.Kernel, error) {
	native, kernel, err := open()
	s := &fallback{native: native, netns: netns, notices: n, lacks: nativeFeatures}
	switch {
	case isTransient(err):
		return nil, nil, err
	case err != nil:
		n.refused(nativeFeatures&^(featurePorts|featureNeighbor), err)
	case native != nil:
		if s.lacks = 0; runtime.GOOS == "linux" {
			s.survey()
		}
	}
	if s.lacks&featurePorts != 0 {
		_, _ = s.Ports() // so that a refusal of this too is part of the first notice
	}
	if runtime.GOOS == "linux" {
		if _, err := os.Stat("/proc/self"); err != nil {
			n.refused(featureProc, err)
		}
	}
	return s, kernel, nil
}

// survey asks netlink questions that it cannot fail to answer, to find what
// the system refuses. A later error would not always tell: EACCES and EINVAL
// are also what a route of the type "prohibit" or "blackhole" gives.
func (s *fallback) survey() {
	const loopbackIndex = 1
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	lack := func(f feature, err error) bool {
		if err != nil && !isTransient(err) {
			s.lacks |= f
			s.notices.refused(f, err)
		}
		return s.lacks&f != 0
	}

	flow := routing.Flow{Destination: loopback}
	if _, err := s.native.Route(flow); err != nil {
		// While the loopback port is down, there really is no route.
		if _, portableErr := routing.PortableRoute(flow, nil, nil); portableErr == nil || isRefusal(err) {
			lack(featureRoutes, err)
		}
		_, err = s.native.Ports()
		lack(featurePorts, err)
	}
	if _, err := s.native.Rules(); s.lacks&featureRoutes == 0 {
		lack(featureRules, err)
	} else if err != nil {
		s.lacks |= featureRules // without route look-ups, nothing more is lost
	}
	if _, err := s.native.Neighbor(loopbackIndex, loopback); err != nil && !isTransient(err) {
		if _, listErr := s.native.Neighbors(); lack(featureNeighbors, listErr) {
			s.lacks |= featureNeighbor
		} else {
			lack(featureNeighbor, err)
		}
	}
}

// isTransient reports whether err may be gone at the next attempt.
func isTransient(err error) bool { return cmerr.CodeOf(err) == cmerr.Limit }

// isRefusal reports whether err says that the system will not answer such a
// question, and is not itself the answer.
func isRefusal(err error) bool {
	switch cmerr.CodeOf(err) {
	case "", cmerr.NoRoute:
		return false
	case cmerr.Permission:
		return true
	}
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EPROTONOSUPPORT) || errors.Is(err, syscall.EAFNOSUPPORT)
}

// ask returns the native answer, unless the system lacks f or refuses it now.
func ask[T any](s *fallback, f feature, native func(system) (T, error), portable func() (T, error)) (T, error) {
	if s.lacks&f == 0 {
		answer, err := native(s.native)
		if !isRefusal(err) {
			return answer, err
		}
		s.notices.refused(f, err)
	}
	return portable()
}

func (s *fallback) Route(f routing.Flow) (routing.Route, error) {
	return ask(s, featureRoutes, func(native system) (routing.Route, error) { return native.Route(f) },
		func() (routing.Route, error) { return s.portableRoute(f) })
}

func (s *fallback) portableRoute(f routing.Flow) (route routing.Route, err error) {
	ports, err := s.Ports()
	if err != nil {
		return route, err
	}
	q := Query{Device: f.Device, Mark: f.Mark, TOS: f.TOS, UID: f.UID, HasUID: f.UID != uint32(os.Geteuid())}
	err = s.inNamespace(func() (err error) {
		route, err = routing.PortableRoute(f, ports, func(fd uintptr) error { return applyQuery(fd, q) })
		return err
	})
	return route, err
}

func (s *fallback) inNamespace(f func() error) error {
	err := s.netns.Do(f)
	if _, ok := errors.AsType[*cmerr.Error](err); err != nil && !ok {
		return cmerr.New(cmerr.CodeOf(err), cmerr.PhaseRoute, "%w", err)
	}
	return err
}

func (s *fallback) Rules() (*routing.Rules, error) {
	return ask(s, featureRules, system.Rules, func() (*routing.Rules, error) { return new(routing.Rules), nil })
}

func (s *fallback) Ports() ([]routing.Port, error) {
	ports, err := ask(s, featurePorts, system.Ports, func() (ports []routing.Port, err error) {
		err = s.inNamespace(func() (err error) { ports, err = routing.PortablePorts(); return err })
		return ports, err
	})
	switch {
	case err == nil:
		s.listed.Store(true)
	case isRefusal(err) && !s.listed.Load(): // later, an empty list would say that every port was removed
		s.notices.refused(featureAnyPorts, err)
		return nil, nil
	}
	return ports, err
}

func (s *fallback) Neighbor(portIndex int, addr netip.Addr) (routing.Neighbor, error) {
	untold := routing.Neighbor{PortIndex: portIndex, Addr: addr, State: routing.NeighborNoARP}
	if !addr.IsValid() || portIndex == 0 { // the portable route does not know the next hop
		return untold, nil
	}
	return ask(s, featureNeighbors, func(native system) (routing.Neighbor, error) {
		if s.lacks&featureNeighbor == 0 {
			return native.Neighbor(portIndex, addr)
		}
		all, err := native.Neighbors()
		if i := slices.IndexFunc(all, func(n routing.Neighbor) bool { return n.PortIndex == portIndex && n.Addr == addr }); i >= 0 {
			return all[i], nil
		}
		return routing.Neighbor{PortIndex: portIndex, Addr: addr}, err
	}, func() (routing.Neighbor, error) { return untold, nil })
}

func (s *fallback) Neighbors() ([]routing.Neighbor, error) {
	return ask(s, featureNeighbors, system.Neighbors, func() ([]routing.Neighbor, error) { return nil, nil })
}

func (s *fallback) Solicit(portIndex int, addr netip.Addr) error {
	if s.native == nil {
		return errors.ErrUnsupported
	}
	return s.native.Solicit(portIndex, addr)
}

// Watch polls if the system announces no changes. So it does without the rules,
// which alone say whether two connections may share a cached route.
func (s *fallback) Watch(report func(routing.Change)) (monitor, error) {
	if s.lacks&(featureChanges|featureRules) == 0 {
		m, err := s.native.Watch(report)
		if err == nil || isTransient(err) {
			return m, err
		}
		s.notices.refused(featureChanges, err)
	}
	s.lacks |= featureChanges
	return startPolling(report), nil
}

// announcesNeighbors reports whether Watch tells of changes to neighbour entries.
func (s *fallback) announcesNeighbors() bool {
	return s.lacks&featureChanges == 0 && runtime.GOOS == "linux"
}

func (s *fallback) Close() error {
	if s.native == nil {
		return nil
	}
	return s.native.Close()
}
