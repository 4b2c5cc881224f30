package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
)

// connect makes a real connection, and reports its steps from the trace. It
// returns the failure, not yet reported, or the zero Finding.
func (e *exam) connect(ctx context.Context) Finding {
	var info cm.Info
	p := e.Params
	p.Trace = func(learnt cm.Info, _ error) { info = learnt }
	remote := netip.AddrPortFrom(e.ip, e.Target.Port)
	failure := e.take(ctx, cmerr.PhaseTCP, func(dialing context.Context, f *Finding) {
		var conn *cm.Conn
		if conn, f.Err = e.manager.Dial(dialing, remote.String(), p); f.Err == nil {
			e.Dialed(conn)
			_ = conn.Close() // nothing was sent, so nothing can be lost
		} else {
			f.Step = cmp.Or(phaseOf(f.Err), f.Step)
			f.Problems = []Problem{e.explainConnect(ctx, f.Err, remote)}
		}
	})
	steps := []Finding{tcpFinding(info), e.handshakeFinding(info), e.nopFinding(info)}
	switch {
	case failure.Err == nil:
	case failure.Step == cmerr.PhaseHandshake:
		steps, failure.Elapsed = steps[:1], info.Steps.Handshake
	case failure.Step == cmerr.PhaseNop:
		steps, failure.Elapsed = steps[:2], info.Steps.Nop
		steps[1].Detail = fmt.Sprintf("the peer accepts, with MPA revision %d", info.Peer.Revision)
	default:
		steps = nil
	}
	for _, f := range steps {
		e.report(f)
	}
	if failure.Err == nil {
		return Finding{}
	}
	return failure
}

func tcpFinding(info cm.Info) Finding {
	f := Finding{Step: cmerr.PhaseTCP, Status: OK, Elapsed: info.Steps.TCP, Detail: fmt.Sprintf("connected to %v from %v", info.Remote, info.Local)}
	if info.SYNRetries > 0 {
		f.warn(Problem{"syn_retransmitted", "the SYN was retransmitted " + ui.Count(info.SYNRetries, "time"),
			"Look for packet loss ('ip -s link') and, at the peer, for a full listen queue ('ss -ltn')."})
	}
	return f
}

func (e *exam) handshakeFinding(info cm.Info) Finding {
	f := Finding{Step: cmerr.PhaseHandshake, Status: OK, Elapsed: info.Steps.Handshake, Detail: ui.Terms(info)}
	if data := info.Peer.PrivateData; len(data) > 0 {
		f.Detail += fmt.Sprintf(", private data %q", data)
	}
	if info.Revision == 1 && e.Params.MaxRevision != 1 {
		p := Problem{"revision_1", "the peer speaks only MPA revision 1, so there is no nop, and IRD and ORD are not negotiated",
			"Set IRD and ORD to match at both ends, and let this side send first."}
		if info.FellBack {
			p.Advice += " --mpa-rev 1 saves the first attempt, which the peer closes."
		}
		f.warn(p)
	}
	return f
}

func (e *exam) nopFinding(info cm.Info) Finding {
	f := Finding{Step: cmerr.PhaseNop, Status: OK, Elapsed: info.Steps.Nop, Detail: fmt.Sprintf("sent a %v nop; either side may send first", info.Nop)}
	if info.Nop == cm.NopNone {
		f.Detail = "none; this side must send first"
		if info.Revision != 1 && e.Params.Nop != cm.NopNone {
			f.warn(Problem{"no_peer_to_peer", "the peer declined peer-to-peer mode",
				"Turn it on at the peer if that side needs to send first."})
		}
	}
	return f
}

func (e *exam) explainConnect(ctx context.Context, err error, remote netip.AddrPort) Problem {
	text, phase, code := err.Error(), phaseOf(err), cmerr.CodeOf(err)
	silent := code == cmerr.Timeout || code == cmerr.Unreachable
	switch {
	case silent && e.path.NextHop.IsValid() && (phase == cmerr.PhaseNeighbor || phase == cmerr.PhaseTCP && e.unconfirmed()):
		return e.absent(fmt.Sprintf("%v no longer answers on %s: %v", e.path.NextHop, e.path.Port, err))
	case code == cmerr.Refused:
		return Problem{"port_closed", text, fmt.Sprintf(
			"Start the server, or check its port and address: run 'ss -ltn sport = %d' there. A firewall that rejects looks the same.", remote.Port())}
	case phase == cmerr.PhaseTCP && code == cmerr.Timeout:
		return Problem{"syn_dropped", text, fmt.Sprintf(
			"Let TCP port %d through each firewall on the way ('nft list ruleset'), and check that the peer has a route back to %v.", remote.Port(), e.path.Source)}
	case phase == cmerr.PhaseTCP && (code == cmerr.Unreachable || code == cmerr.NoRoute || code == cmerr.Permission):
		return Problem{"icmp_unreachable", text, fmt.Sprintf(
			"A router or a firewall turned the SYN back. 'tracepath %v' shows how far packets get.", e.ip)}
	case code == cmerr.Rejected:
		if failure, ok := errors.AsType[*cmerr.Error](err); ok && failure.Reject != nil && len(failure.Reject.PrivateData) > 0 {
			text += fmt.Sprintf(", with private data %q", failure.Reject.PrivateData)
		}
		advice := "The network works, and the program there declined. Give --private-data if it expects some, or see its log."
		if e.Params.Markers {
			advice += " Linux also rejects --markers."
		}
		return Problem{"rejected", text, advice}
	case phase == cmerr.PhaseNop && code == cmerr.Terminated:
		return Problem{"no_common_nop", text, "Offer a nop that the peer takes; without --nop, all three are offered. --nop none does without."}
	case phase != cmerr.PhaseHandshake:
	case code == cmerr.Protocol:
		return Problem{"not_mpa", text, whichProgram("Another kind of server has this port.", remote)}
	case (code == cmerr.Timeout || code == cmerr.Reset) && e.speaksHTTP(ctx, remote):
		return Problem{"not_mpa", fmt.Sprintf("%v is an HTTP server: it sent no MPA reply, but answers an HTTP request", remote),
			whichProgram("Another kind of server has this port.", remote)}
	case code == cmerr.Timeout:
		return Problem{"silent_server", text, whichProgram("The server is silent: it is stuck, or is not an iWARP server.", remote)}
	case code == cmerr.Reset:
		return Problem{"closed_on_request", text, whichProgram("It may not be an iWARP server; Linux also closes on more than 252 bytes of private data.", remote)}
	case code == cmerr.Terminated:
		return Problem{"read_depths", text, "Allow the peer's Reads with --ird."}
	}
	return explain(err)
}

// speaksHTTP asks the server, on a new connection. Many HTTP servers wait for
// the end of a line, which an MPA request lacks, and so seem merely silent.
func (e *exam) speaksHTTP(ctx context.Context, remote netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(ctx, min(e.Timeout, 2*time.Second))
	defer cancel()
	dialer := net.Dialer{Control: func(_, _ string, c syscall.RawConn) error { return e.kernel.Control(c, e.query) }}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(e.path.Source, 0), remote)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	answer := make([]byte, len("HTTP/"))
	if _, err = io.WriteString(conn, "HEAD / HTTP/1.0\r\n\r\n"); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	return err == nil && string(answer) == "HTTP/"
}

func whichProgram(verdict string, remote netip.AddrPort) string {
	return fmt.Sprintf("%s Check the port: 'ss -ltnp sport = %d' there shows the program.", verdict, remote.Port())
}
