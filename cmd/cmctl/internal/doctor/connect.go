package doctor

import (
	"bytes"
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
	"github.com/warpcm/warpcm/cmd/cmctl/internal/bench"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/ui"
	"github.com/warpcm/warpcm/internal/mpa"
	"github.com/warpcm/warpcm/resolver"
)

// connect makes a real connection, reports its steps from the trace, and measures its
// path. It returns the failure, not yet reported, or the zero Finding.
func (e *exam) connect(interrupt context.Context) Finding {
	ctx, cancel := context.WithTimeout(interrupt, e.Timeout)
	defer cancel()
	remote, start := netip.AddrPortFrom(e.ip, e.Target.Port), time.Now()
	p, a, err := e.dial(ctx, remote, e.Params.PrivateData)
	isBench := bench.IsServer(rejection(err))
	if isBench {
		var request []byte
		if request, err = bench.IdleRequest(); err == nil {
			p, a, err = e.dial(ctx, remote, request)
		}
	}
	if err != nil {
		failure := Finding{Step: cmp.Or(phaseOf(err), cmerr.PhaseTCP), Status: Fail, Elapsed: time.Since(start), Err: err}
		failure.Problems = e.explainFailure(interrupt, a, err, remote)
		e.reportBefore(&failure, a.info)
		return failure
	}
	defer p.close()
	if isBench {
		a.info.Peer.PrivateData = nil
	}
	handshake, nop := e.handshakeFinding(a.info), e.nopFinding(a.info)
	if isBench {
		handshake.Detail += "; the server is cmctl bench serve"
	}
	e.report(e.tcpFinding(a.info))
	e.report(handshake)
	fit := e.confirmNop(ctx, p, &nop)
	if nop.Err != nil {
		return nop
	}
	if e.report(nop); !fit {
		return Finding{}
	}
	data := e.data(ctx, p)
	if interrupt.Err() != nil {
		return Finding{}
	} else if data.Err != nil {
		return data
	}
	e.report(data)
	return Finding{}
}

// dial makes one connection, and gathers the evidence for explaining a failure.
func (e *exam) dial(ctx context.Context, remote netip.AddrPort, privateData []byte) (*prober, *attempt, error) {
	a := &attempt{info: cm.Info{Remote: remote}}
	qp, cq, err := newProbeQP()
	if err != nil {
		return nil, a, err
	}
	params := e.Params
	params.QP, params.PrivateData = qp, privateData
	params.Trace = func(learnt cm.Info, _ error) { a.info = learnt }
	a.frames = framesReceived()
	stopWatching, before := watchWire(netip.AddrPortFrom(e.path.Destination, remote.Port())), readCounters()
	conn, err := e.manager.Dial(ctx, remote.String(), params)
	if err == nil {
		e.Dialed(conn)
	} else {
		a.counted = readCounters().since(before)
	}
	if a.seen, a.watched = stopWatching(); err != nil {
		return nil, a, err
	}
	p := &prober{conn: conn, cq: cq, tcp: e.tcpReader(a.info), reads: safeReads(a.info), patience: max(e.Timeout/3, 3*time.Second)}
	state, _ := p.state()
	e.roundTrip = state.minRTT
	return p, a, nil
}

// rejection returns the private data with which the peer rejected a request, if it did.
func rejection(err error) []byte {
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Reject != nil {
		return e.Reject.PrivateData
	}
	return nil
}

// namesQuota reports whether a rejection's private data says that the peer's daemon is at a quota.
func namesQuota(reason []byte) bool { return bytes.HasPrefix(reason, []byte(mpa.QuotaReason)) }

// reportBefore reports the steps that a failed set-up had passed.
func (e *exam) reportBefore(failure *Finding, info cm.Info) {
	switch failure.Step {
	case cmerr.PhaseHandshake:
		failure.Elapsed = info.Steps.Handshake
		e.report(e.tcpFinding(info))
	case cmerr.PhaseNop:
		failure.Elapsed = info.Steps.Nop
		handshake := e.handshakeFinding(info)
		handshake.Detail = fmt.Sprintf("the peer accepts, with MPA revision %d", info.Peer.Revision)
		e.report(e.tcpFinding(info))
		e.report(handshake)
	default:
	}
}

func (e *exam) tcpFinding(info cm.Info) Finding {
	f := Finding{Step: cmerr.PhaseTCP, Status: OK, Elapsed: info.Steps.TCP, Detail: fmt.Sprintf("connected to %v from %v", info.Remote, info.Local)}
	if p, changed := e.changedMeanwhile(); changed {
		f.warn(p)
	}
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

// explainFailure returns the causes of a failed set-up, the likeliest first.
func (e *exam) explainFailure(ctx context.Context, a *attempt, err error, remote netip.AddrPort) []Problem {
	phase, code := phaseOf(err), cmerr.CodeOf(err)
	if phase != cmerr.PhaseTCP && phase != cmerr.PhaseNeighbor {
		return []Problem{e.explainConnect(ctx, err, remote)}
	}
	// A neighbour that fails is reported by an ICMP error from this host, as a rejection is.
	if code == cmerr.Timeout || !e.unconfirmed() {
		if problems := e.blocked(a, code); problems != nil {
			return problems
		}
	}
	if !e.cached.IsZero() && e.unconfirmed() {
		e.askAnew(ctx)
	}
	if p, changed := e.changedMeanwhile(); changed && code != cmerr.Refused {
		return []Problem{p}
	}
	problems := []Problem{e.explainConnect(ctx, err, remote)}
	switch cause := problems[0].Cause; {
	case cause == "neighbor_absent" && !e.cached.IsZero():
		return append(problems, e.leftoverEntry())
	case cause != "syn_dropped":
	case e.unheard:
		return append(e.gone(), problems...)
	case e.lacksNetRaw():
		doubt := "tell whether the SYN left, or whether its answer was dropped here"
		if e.pinned {
			doubt += fmt.Sprintf(", or check the permanent neighbour entry that gives %v for %v", e.cached, e.path.NextHop)
		} else if !e.cached.IsZero() {
			doubt += fmt.Sprintf(", or check that %v is still at %v, and alone", e.path.NextHop, e.cached)
		}
		problems = append(problems, unprivileged(doubt))
	}
	return problems
}

func (e *exam) explainConnect(ctx context.Context, err error, remote netip.AddrPort) Problem {
	text, phase, code := err.Error(), phaseOf(err), cmerr.CodeOf(err)
	silent := code == cmerr.Timeout || code == cmerr.Unreachable
	switch {
	case silent && e.path.NextHop.IsValid() && (phase == cmerr.PhaseNeighbor || phase == cmerr.PhaseTCP && e.unconfirmed()):
		return e.absent(fmt.Sprintf("%v no longer answers on %s: %v", e.path.NextHop, e.path.Port, err))
	case code == cmerr.Refused:
		return e.refused(remote)
	case code == cmerr.InUse && phase == cmerr.PhaseBind && e.From.Port() == 0:
		return noSourcePorts(err, remote)
	case phase == cmerr.PhaseTCP && code == cmerr.Timeout:
		return Problem{"syn_dropped", text, fmt.Sprintf(
			"Let TCP port %d through each firewall on the way ('nft list ruleset'), and check that the peer has a route back to %v.", remote.Port(), e.path.Source)}
	case phase == cmerr.PhaseTCP && (code == cmerr.Unreachable || code == cmerr.NoRoute || code == cmerr.Permission):
		return Problem{"icmp_unreachable", text, fmt.Sprintf(
			"A router or a firewall turned the SYN back, as the last router does for a host that is not there. Check the address, and that the host is up. 'tracepath %v' shows how far packets get.", e.ip)}
	case code == cmerr.Rejected:
		return e.rejected(text, rejection(err))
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

func (e *exam) refused(remote netip.AddrPort) Problem {
	if e.path.Origin == resolver.OriginLocal {
		if ip, ok := loopbackListener(remote.Port()); ok && !e.ip.IsLoopback() {
			return Problem{"loopback_listener", fmt.Sprintf("%v refuses the connection: the listener on that port has the loopback address %v, which no other host can reach", remote, ip),
				"A listener gets such an address from a name that maps to it. " + ListenEverywhere}
		}
	}
	return Problem{"port_closed", fmt.Sprintf("%v refuses the connection: nothing listens there, or a firewall on the way rejects it", remote), fmt.Sprintf(
		"Start the server, or check its port and address: run 'ss -ltn sport = %d' there. If that shows 127.0.1.1, the server listens by a name "+
			"that /etc/hosts maps to loopback. If it shows the right address, look for the firewall.", remote.Port())}
}

func (e *exam) rejected(text string, reason []byte) Problem {
	if len(reason) > 0 {
		text += fmt.Sprintf(", with private data %q", reason)
	}
	if namesQuota(reason) {
		return Problem{"peer_quota", text, peerQuotaAdvice}
	}
	advice := "The network works, and the program there declined. Give --private-data if it expects some, or see its log."
	if len(reason) == 0 {
		advice += " An older warpcmd that is at a quota rejects in the same way."
	}
	if e.Params.Markers {
		advice += " Linux also rejects --markers."
	}
	return Problem{"rejected", text, advice}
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
