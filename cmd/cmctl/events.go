package main

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

// eventLine is the start of every event in text: its name and its address.
const eventLine = "%-12s %v"

// An event is the part that all events of a connection have in JSON.
type event struct {
	Event  string         `json:"event"`
	Remote netip.AddrPort `json:"remote,omitzero"`
}

func (a *app) printListening(local netip.AddrPort) {
	a.out.Object(struct {
		event
		Local   netip.AddrPort `json:"local"`
		TCPPort uint16         `json:"tcp_port"`
	}{event{Event: "listening"}, local, local.Port()})
	a.out.Linef(eventLine, ui.Bold("listening"), local)
}

func (a *app) printRequest(req *cm.Request) {
	a.out.Object(struct {
		event
		PrivateData ui.Hex `json:"private_data"`
	}{event{"request", req.RemoteAddr()}, req.PrivateData()})
	a.out.Linef(eventLine+"%s", "request", req.RemoteAddr(), a.privateData(req.PrivateData()))
}

func (a *app) printRejected(req *cm.Request) {
	a.out.Object(event{"rejected", req.RemoteAddr()})
	a.out.Linef(eventLine, ui.Warn("rejected"), req.RemoteAddr())
}

func (a *app) privateData(b []byte) string {
	if len(b) == 0 {
		return ""
	}
	return "  private data " + a.out.Data(b)
}

// terms is the JSON form of what a handshake agreed.
type terms struct {
	Revision   int                   `json:"mpa_revision"`
	Nop        cm.Nop                `json:"nop"`
	CRC        bool                  `json:"crc"`
	MarkersIn  bool                  `json:"markers_in"`
	MarkersOut bool                  `json:"markers_out"`
	Large      bool                  `json:"large_segments"`
	IRD        int                   `json:"ird"`
	ORD        int                   `json:"ord"`
	MULPDU     int                   `json:"mulpdu,omitempty"`
	Port       string                `json:"port"`
	FellBack   bool                  `json:"fell_back,omitempty"`
	Steps      map[cmerr.Phase]int64 `json:"steps_us"`
}

func termsOf(info cm.Info) *terms {
	t := &terms{
		Revision: info.Revision, Nop: info.Nop, CRC: info.CRC, MarkersIn: info.MarkersIn, MarkersOut: info.MarkersOut, Large: info.LargeSegments,
		IRD: info.IRD, ORD: info.ORD, Port: info.Path.Port, FellBack: info.FellBack, Steps: map[cmerr.Phase]int64{},
	}
	for step, d := range info.Steps.All() {
		t.Steps[step] = ui.Micros(d)
	}
	return t
}

func (a *app) printEstablished(conn *cm.Conn) {
	info := conn.Info()
	t := termsOf(info)
	t.MULPDU = conn.QP().MULPDU()
	a.out.Object(struct {
		event
		Local       netip.AddrPort `json:"local"`
		PrivateData ui.Hex         `json:"private_data"`
		*terms
	}{event{"established", info.Remote}, info.Local, conn.PrivateData(), t})

	var steps []string
	var total time.Duration
	for step, d := range info.Steps.All() {
		steps = append(steps, fmt.Sprintf("%s %s", string(step), ui.Duration(d)))
		total += d
	}
	peerData := ""
	if !info.Passive { // the request has shown it
		peerData = a.privateData(conn.PrivateData())
	}
	// One call, so that another connection's lines cannot come in between.
	a.out.Linef(eventLine+"  local %v on %s%s\n%13s%s\n%13s%s",
		ui.Good("established"), info.Remote, info.Local, info.Path.Port, peerData,
		"", ui.Dim(fmt.Sprintf("%s, nop %v, MULPDU %d", ui.Terms(info), info.Nop, t.MULPDU)),
		"", ui.Dim(ui.Duration(total)+": "+strings.Join(steps, ", ")))
}

func (a *app) printMessage(remote netip.AddrPort, data []byte) {
	a.out.Object(struct {
		event
		Data ui.Hex `json:"data"`
	}{event{"message", remote}, data})
	if !a.out.JSON() {
		a.out.Linef(eventLine+"  %s", "message", remote, a.out.Data(data))
	}
}

func (a *app) printDisconnected(remote netip.AddrPort, err error) {
	a.out.Object(struct {
		event
		Error *errorObject `json:"error,omitempty"`
	}{event{"disconnected", remote}, describe(err)})
	if err != nil {
		a.out.Linef(eventLine+"  %v", ui.Bad("disconnected"), remote, plainly(err))
	} else {
		a.out.Linef(eventLine, "disconnected", remote)
	}
}
