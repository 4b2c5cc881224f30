package routing

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// askHeld answers an IPv6 look-up as for a socket that is bound to the
// look-up's port, and reports whether the kernel's own answer for it differs.
//
// The kernel holds such a socket to its port: it passes over other ports'
// routes, and those that refuse. It does the same for a look-up only if that
// has no source, so the truth lies between two answers.
func (k *Kernel) askHeld(l lookup) (a answer, inexact bool, err error) {
	loose, looseErr := k.ask(l)
	sourceless := l
	sourceless.Source = netip.Addr{}
	held, heldErr := k.ask(sourceless)

	onPort := looseErr == nil && (loose.kind != unix.RTN_UNICAST || loose.portIndex == l.portIndex)
	if onPort && (heldErr != nil || held.table == loose.table) {
		return loose, false, nil
	}
	rules, err := k.Rules()
	if err != nil {
		return answer{}, false, err
	}
	tables := rules.v6.sourceTables
	bySource := looseErr == nil && slices.Contains(tables, loose.table)
	switch {
	case onPort && bySource:
		return loose, false, nil
	case bySource && heldErr == nil:
		tables = []uint32{loose.table}
	case bySource:
		tables = append([]uint32{loose.table}, tables...)
	case heldErr == nil || len(tables) == 0 && looseErr != nil:
		return held, true, heldErr
	}
	// Another port's route may also have hidden one that is only for this source.
	if a, err = k.searchByPort(l, tables, heldErr != nil && looseErr == nil); errors.Is(err, errOtherPort) {
		return held, true, heldErr
	}
	return a, true, err
}

// searchByPort finds the best route through the look-up's port in the first of
// the tables that has one. With orBySource, a route for particular sources in any
// table is the last resort. Only a dump can search a given table.
func (k *Kernel) searchByPort(l lookup, tables []uint32, orBySource bool) (answer, error) {
	entries, err := dump(k, unix.RTM_GETROUTE, decodeRoute, &nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET6}})
	if err != nil {
		return answer{}, err
	}
	covers := func(p netip.Prefix, addr netip.Addr) bool { return !p.IsValid() || p.Contains(addr.WithZone("")) }
	entries = slices.DeleteFunc(entries, func(e answer) bool {
		searched := slices.Contains(tables, e.table) || orBySource && e.from.IsValid()
		return !searched || e.portIndex != l.portIndex || e.kind != unix.RTN_UNICAST ||
			!covers(e.to, l.Destination) || !covers(e.from, l.Source)
	})
	if len(entries) == 0 {
		return answer{}, errOtherPort
	}
	return slices.MinFunc(entries, func(a, b answer) int {
		return cmp.Or(
			cmp.Compare(uint(slices.Index(tables, a.table)), uint(slices.Index(tables, b.table))), // -1 comes last
			cmp.Compare(b.to.Bits(), a.to.Bits()),
			cmp.Compare(b.from.Bits(), a.from.Bits()),
			cmp.Compare(a.metric, b.metric))
	}), nil
}
