package doctor

import (
	"errors"
	"runtime"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

func phaseOf(err error) cmerr.Phase {
	if e, ok := errors.AsType[*cmerr.Error](err); ok {
		return e.Phase
	}
	return ""
}

// explain covers the failures that need no more than their code.
func explain(err error) Problem {
	p := Problem{Cause: string(cmerr.CodeOf(err)), Text: err.Error(), Advice: Advice(err)}
	if phaseOf(err) == cmerr.PhaseDaemon && errors.Is(err, cmerr.Permission) {
		p.Cause = "daemon_permission"
	}
	return p
}

const embedded = "Commands that do not act on the daemon itself also work with --embedded."

const peerQuotaAdvice = "The network works, and the peer's daemon has no room for the request. " +
	"There, 'cmctl status' shows which clients fill the quota: close some of their connections, or start warpcmd with a higher limit."

// Advice says what to try after any failure, without having examined anything.
func Advice(err error) string {
	if e, ok := errors.AsType[advisedError](err); ok {
		return e.advice
	}
	if namesQuota(rejection(err)) {
		return peerQuotaAdvice
	}
	switch code, phase := cmerr.CodeOf(err), phaseOf(err); {
	case code == cmerr.NoDaemon && runtime.GOOS != "linux":
		return "warpcmd needs Linux. " + embedded
	case code == cmerr.NoDaemon:
		return "Start warpcmd, or name its socket with --socket. " + embedded
	case phase == cmerr.PhaseDaemon && errors.Is(err, syscall.EACCES):
		return "Join the group that owns the daemon's socket ('ls -l' shows it). " + embedded
	case phase == cmerr.PhaseDaemon && code == cmerr.Permission:
		return "The daemon answered, and does not allow this caller to do that. " + embedded
	case phase == cmerr.PhaseDaemon && code == cmerr.Timeout:
		return "Check whether warpcmd is stopped or stuck ('ps -o stat,cmd -C warpcmd'), and see its log. " + embedded
	case phase == cmerr.PhaseDaemon && code == cmerr.Limit:
		return "'cmctl status' shows which programs fill the daemon's quotas, and 'cmctl conns' what it holds."
	case phase == cmerr.PhaseDaemon && code != cmerr.Canceled:
		return "'cmctl conns' shows what the daemon holds, and its log may say more."
	case phase == cmerr.PhaseName && code == cmerr.Timeout:
		return slowAdvice[phase]
	case errors.Is(err, transport.ErrNotReading):
		return "The far host answers, but its program takes no data. Check whether that is stopped, or waits for its own output to be read."
	case phase == cmerr.PhaseData && code == cmerr.Timeout:
		return "Check that the far end is running and has something to send, or raise --timeout."
	case phase == cmerr.PhaseData && code == cmerr.Invalid:
		return "A Read needs --ord above 0 at the end that reads, and --ird above 0 at the other."
	default:
		return adviceByCode[code]
	}
}

// WithAdvice returns an error like err, for which [Advice] says advice.
func WithAdvice(err error, advice string) error { return advisedError{err, advice} }

type advisedError struct {
	error
	advice string
}

func (e advisedError) Unwrap() error { return e.error }

var adviceByCode = map[cmerr.Code]string{
	cmerr.Invalid:     "Check the addresses and flags. 'cmctl ports' lists this host's ports and addresses.",
	cmerr.NoHost:      "Check the name, or give an IP address.",
	cmerr.NoRoute:     "Check the address and 'ip route'.",
	cmerr.Unreachable: "Check that the host and the link to it are up.",
	cmerr.Refused:     "Start a listener there, or check the port.",
	cmerr.Rejected:    "The program at the far end declined; its log may say why.",
	cmerr.Timeout:     "Check that the far end is up, or raise --timeout.",
	cmerr.Protocol:    "Check that the far end runs the program that this command expects.",
	cmerr.Terminated:  "Check that the settings of the two ends agree. The far end's log may say more.",
	cmerr.Reset:       "Check that the far end is still running.",
	cmerr.Closed:      "The log of the end that closed may say why.",
	cmerr.PortRemoved: "'cmctl ports' lists the ports that exist.",
	cmerr.InUse:       "'ss -tanp' shows who has the address. Port 0 picks a free port.",
	cmerr.Permission:  "Ports below 1024 and marks need privileges, and a firewall may forbid the destination.",
	cmerr.Limit:       "Use less at once, or raise the limit ('ulimit -n' for descriptors).",
}

var slowAdvice = map[cmerr.Phase]string{
	cmerr.PhaseDaemon:    "Check this host's load, and the daemon's log.",
	cmerr.PhaseName:      "Check the name servers in /etc/resolv.conf, or give an IP address.",
	cmerr.PhaseRoute:     "Check this host's load, and the number of policy rules ('ip rule').",
	cmerr.PhaseNeighbor:  "A request or its reply was probably lost. Look for drops with 'ip -s link'.",
	cmerr.PhaseTCP:       "Compare with 'ping': the path is long, congested or losing packets.",
	cmerr.PhaseHandshake: "Either a packet was lost, which the data step would show, or the server is slow to accept: check its load.",
	cmerr.PhaseNop:       "Check this host's load.",
}
