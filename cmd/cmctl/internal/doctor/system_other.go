//go:build !linux

package doctor

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/routing"
)

func (e *exam) tcpReader(cm.Info) func() (tcpState, error) { return nil }

func (e *exam) mayPing() bool { return true }

func (e *exam) openPinger(context.Context) pinger { return nil }

func (e *exam) askLink(context.Context, routing.HardwareAddr, time.Duration) (survey, error) {
	return survey{}, errors.ErrUnsupported
}

func (e *exam) datagramRefused() bool { return false }

func watchWire(netip.AddrPort) (stop func() ([]sighting, bool)) {
	return func() ([]sighting, bool) { return nil, false }
}
