//go:build soak

package soak

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

// An impairment is what a relay does to each frame. Jitter also reorders them.
type impairment struct {
	loss          float64
	delay, jitter time.Duration
	seed          uint64
}

// relayQueue is how many frames a relay holds each way before it drops more.
const relayQueue = 2000

// startRelay carries frames between two links, badly, until stop is called. It
// stands in for the netem queueing discipline, which not every kernel has.
func startRelay(a, b string, how impairment) (stop func(), err error) {
	first, err := openLink(a)
	if err != nil {
		return nil, err
	}
	second, err := openLink(b)
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	var running sync.WaitGroup
	running.Go(func() { how.carry(first, second, 0) })
	running.Go(func() { how.carry(second, first, 1) })
	return func() {
		_, _ = first.Close(), second.Close()
		running.Wait()
	}, nil
}

func openLink(name string) (*packet.Conn, error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return nil, err
	}
	return packet.Listen(link, packet.Raw, unix.ETH_P_ALL, nil)
}

func (how impairment) carry(from, to *packet.Conn, direction uint64) {
	random := rand.New(rand.NewPCG(how.seed, direction))
	held, buf := make(chan struct{}, relayQueue), make([]byte, 1<<16)
	for {
		n, source, err := from.ReadFrom(buf)
		if errors.Is(err, unix.ENETDOWN) {
			continue // reported once for each flap
		} else if err != nil {
			return
		}
		if random.Float64() < how.loss || len(held) == relayQueue {
			continue
		}
		frame := bytes.Clone(buf[:n])
		held <- struct{}{}
		forward := func() {
			_, _ = to.WriteTo(frame, source) // a frame that cannot be sent is one more lost
			<-held
		}
		if how.delay == 0 {
			forward()
		} else {
			time.AfterFunc(how.delay+between(random, 0, how.jitter+1), forward)
		}
	}
}
