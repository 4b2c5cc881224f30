//go:build scale

package scale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const meshHosts = 64

func rankAddr(rank int) string { return fmt.Sprint("192.0.2.", rank+1) }

// runRank dials every higher rank at once and accepts every lower one. On each
// connection it sends before it receives, whichever side it is.
func runRank(ctx context.Context, m *cm.Manager, args []string) error {
	rank, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	l, err := m.Listen(ctx, listenAddr, cm.ListenConfig{})
	if err != nil {
		return err
	}
	steps := newStepper()
	if err := steps.next(); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	greeted := make([]bool, meshHosts)
	params := cm.Params{PrivateData: []byte{byte(rank)}, RequireNop: true}
	for other := range meshHosts {
		group.Go(func() (err error) {
			var conn *cm.Conn
			switch {
			case other == rank:
				greeted[rank] = true
				return nil
			case other > rank:
				conn, err = m.Dial(ctx, rankAddr(other)+listenAddr, params)
			default:
				var request *cm.Request
				if request, err = l.Next(ctx); err == nil {
					conn, err = request.Accept(ctx, params)
				}
			}
			if err != nil {
				return err
			}
			peer := int(conn.PrivateData()[0])
			greeted[peer] = conn.RemoteAddr().Addr().Unmap().String() == rankAddr(peer)
			return exchange(ctx, conn, fmt.Sprint(rank, " to ", peer), fmt.Sprint(peer, " to ", rank))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if slices.Contains(greeted, false) {
		return errors.New("some rank was never heard from at its own address")
	}
	return steps.next()
}

func TestMesh(t *testing.T) {
	hub := labtest.NewHost(t, "switch")
	hub.AddBridge(netlab.Port{Name: "bridge"})
	type member struct {
		*role
		host   *labtest.Host
		daemon *labtest.Process
		socket string
	}
	var members []member
	for rank := range meshHosts {
		h := labtest.NewHost(t, fmt.Sprint("rank", rank))
		labtest.Veth(h, netlab.Port{Name: "eth0", Addrs: []string{rankAddr(rank) + "/24"}}, hub, netlab.Port{Name: fmt.Sprint("port", rank), Bridge: "bridge"})
		daemon, socket := startDaemon(t, h)
		members = append(members, member{startRole(t, h, "rank", socket, fmt.Sprint(rank)), h, daemon, socket})
	}
	for _, m := range members {
		m.report()
		if known, err := m.host.Netlink.NeighList(m.host.Link("eth0").Attrs().Index, netlink.FAMILY_V4); err != nil || len(known) > 0 {
			t.Fatalf("%s does not start cold: %v, %v", m.host.Name, known, err)
		}
	}

	cpu := func() (total time.Duration) {
		for _, m := range members {
			total += cpuTimeOf(t, m.Process) + cpuTimeOf(t, m.daemon)
		}
		return total
	}
	start, cpuBefore := time.Now(), cpu()
	for _, m := range members {
		m.cue()
	}
	var rankMemory, daemonMemory int64
	for _, m := range members {
		rankMemory = max(rankMemory, m.report().Resident)
	}
	elapsed, cpuUsed := time.Since(start), cpu()-cpuBefore

	ends := 0
	for _, m := range members {
		ends += handedOff(t, m.host, m.socket)
		daemonMemory = max(daemonMemory, footprintOfProcess(t, m.daemon).Resident)
	}
	if ends != meshHosts*(meshHosts-1) {
		t.Errorf("the daemons list %d ends of connections, want %d", ends, meshHosts*(meshHosts-1))
	}
	t.Logf("%d hosts made %d connections and greeted on each in %v, with %v of CPU in all; at most %s in a rank and %s in a daemon",
		meshHosts, ends/2, elapsed.Round(time.Millisecond), cpuUsed.Round(time.Millisecond), mib(rankMemory), mib(daemonMemory))

	for _, m := range members {
		m.cue()
	}
	for _, m := range members {
		m.Succeed()
	}
}

// handedOff asks a daemon, from inside its host, how many connections it has
// handed to programs.
func handedOff(t *testing.T, h *labtest.Host, socket string) int {
	list := h.Run(labtest.Build(t, "cmd/cmctl"), "--socket", socket, "--json", "conns")
	return strings.Count(list, `"handed_off"`)
}
