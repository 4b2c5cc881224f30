//go:build scale

package scale

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/scriptpeer"
)

const (
	crowdSize = 5000
	// memoryCap limits the private, writable memory of the listening process.
	memoryCap = 256 << 20
	// crowdTime outlasts the listener's 10 seconds for a handshake.
	crowdTime = 12 * time.Second
)

// loiter holds a connection without ever finishing a request, and calls again
// whenever it is dropped. If it dribbles, it sends a byte each second.
func loiter(ctx context.Context, addr string, dribble bool, connected, dropped *atomic.Int64) {
	request := scriptpeer.Request(nil, make([]byte, 512)).Bytes()
	for first := true; ctx.Err() == nil; {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if first {
			connected.Add(1)
			first = false
		}
		for i := 0; ctx.Err() == nil && i < len(request)-1; i++ {
			if dribble {
				_, _ = conn.Write(request[i : i+1]) // the read notices a failure
			}
			_ = conn.SetReadDeadline(time.Now().Add(time.Second))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				dropped.Add(1)
				break
			}
		}
		_ = conn.(*net.TCPConn).SetLinger(0) // leaves no port in TIME_WAIT
		_ = conn.Close()
	}
}

func TestSilentCrowd(t *testing.T) {
	bothWays(t, func(t *testing.T, daemonIn way) {
		labtest.Run(t, func(t *testing.T, self *labtest.Host) {
			const addr = "192.0.2.2" + listenAddr
			host := labtest.NewHost(t, "listener")
			labtest.Pair(self, host, 1500)
			listening, socket := daemonIn(t, host)
			server := startRole(t, host, "echo", socket)
			server.report()
			if listening == nil {
				listening = server.Process
			}
			labtest.Check(t, unix.Prlimit(listening.Pid(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil))

			ctx, disperse := context.WithTimeout(t.Context(), 2*labtest.Patience)
			var crowd sync.WaitGroup
			var connected, dropped atomic.Int64
			defer crowd.Wait()
			defer disperse()
			for i := range crowdSize {
				crowd.Go(func() { loiter(ctx, addr, i%2 == 0, &connected, &dropped) })
			}
			labtest.Eventually(t, func() error {
				if connected.Load() < crowdSize {
					return errors.New("the crowd has not gathered")
				}
				return nil
			})

			m, err := cm.Open(cm.Config{})
			labtest.Check(t, err)
			defer m.Close()
			var waits []time.Duration
			for end := time.Now().Add(crowdTime); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
				start := time.Now()
				conn, err := m.Dial(ctx, addr, cm.Params{})
				labtest.Check(t, err)
				waits = append(waits, time.Since(start))
				labtest.Check(t, errors.Join(exchange(ctx, conn, "hello", "hello"), conn.Close()))
			}

			slices.Sort(waits)
			f, worst := footprintOfProcess(t, listening), waits[len(waits)-1]
			t.Logf("%d good connections: median %v, worst %v; %d idle ones dropped; the listening process holds %d descriptors and peaked at %s",
				len(waits), waits[len(waits)/2].Round(100*time.Microsecond), worst.Round(time.Millisecond), dropped.Load(), f.Descriptors, mib(f.Peak))
			if worst > time.Second {
				t.Errorf("a good client waited %v", worst)
			}
		})
	})
}
