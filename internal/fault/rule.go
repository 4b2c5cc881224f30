// Package fault parses the SPEC of cmctl run --fail, and decides when each fault is due.
// It has no clock, lock or source of randomness, so the same calls always give the same
// faults. docs/testing.md is the grammar's reference; dropin/core carries the faults out.
package fault

import (
	"syscall"
	"time"
)

// A Point is a place where a fault can be injected: what a SPEC starts with.
type Point string

// The points. Each counts its own occasions.
const (
	AllocPD      Point = "alloc_pd"
	RegMR        Point = "reg_mr"
	CreateCQ     Point = "create_cq"
	CreateSRQ    Point = "create_srq"
	CreateQP     Point = "create_qp"
	ModifyQP     Point = "modify_qp"
	CreateID     Point = "create_id"
	BindAddr     Point = "bind_addr"
	Listen       Point = "listen"
	PostSend     Point = "post_send" // a request is refused
	PostRecv     Point = "post_recv"
	Send         Point = "send" // a request is taken, and completes with an error or late
	Recv         Point = "recv"
	ResolveAddr  Point = "resolve_addr"
	ResolveRoute Point = "resolve_route"
	Connect      Point = "connect"
	Accept       Point = "accept"
	Cut          Point = "cut"
	PortDown     Point = "port_down"
)

// A Failure is how something fails: an errno, an enum ibv_wc_status or an enum
// rdma_cm_event_type, whichever suits the point. The zero Failure is none.
type Failure struct {
	Name  string // as in C
	Value int
}

// A Rule is one SPEC. A field that the SPEC does not give is zero, unless it says otherwise.
type Rule struct {
	Text  string // the SPEC in lower case, without spaces; it parses to the same Rule
	Point Point

	Failure Failure // the point's default, unless the SPEC gives one or only a delay
	Delay   time.Duration

	// After and For are the window in which occasions count, or in which the port is down.
	After, For              time.Duration
	Nth, Every, From, Times uint64
	Prob                    float64
	Seed                    uint64 // 1 by default

	// A cut comes at the first of these that a connection reaches. Its key "after" gives Age.
	Age             time.Duration
	Requests, Bytes uint64
}

// A grammar says what a point's SPEC may have.
type grammar struct {
	point    Point
	keys     string // separated by spaces; the first says how it fails, if there is a choice
	failures []Failure
	preset   string // the value of the first key, by default
	example  string
}

const (
	counts = " nth every from prob seed times"
	when   = counts + " after for"
)

var grammars = []grammar{
	{AllocPD, "errno delay" + when, errnos, "ENOMEM", "alloc_pd:nth=1"},
	{RegMR, "errno delay" + when, errnos, "ENOMEM", "reg_mr:errno=ENOMEM,nth=3"},
	{CreateCQ, "errno delay" + when, errnos, "ENOMEM", "create_cq:nth=2"},
	{CreateSRQ, "errno delay" + when, errnos, "ENOMEM", "create_srq:nth=1"},
	{CreateQP, "errno delay" + when, errnos, "ENOMEM", "create_qp:from=100"},
	{ModifyQP, "errno delay" + when, errnos, "EINVAL", "modify_qp:errno=ETIMEDOUT,nth=2"},
	{CreateID, "errno delay" + when, errnos, "ENOMEM", "create_id:nth=2"},
	{BindAddr, "errno delay" + when, errnos, "EADDRINUSE", "bind_addr:times=1"},
	{Listen, "errno delay" + when, errnos, "EADDRINUSE", "listen:times=1"},
	{PostSend, "errno" + when, errnos, "ENOMEM", "post_send:every=100"},
	{PostRecv, "errno" + when, errnos, "ENOMEM", "post_recv:prob=0.01,seed=7"},
	{Send, "status delay" + when, statuses, "retry_exc_err", "send:status=rem_access_err,nth=10"},
	{Recv, "status" + when, statuses, "loc_prot_err", "recv:status=loc_len_err,nth=10"},
	{ResolveAddr, "errno delay" + when, errnos, "ETIMEDOUT", "resolve_addr:times=2"},
	{ResolveRoute, "errno delay" + when, errnos, "ETIMEDOUT", "resolve_route:delay=500ms"},
	{Connect, "event delay" + when, events, "rejected", "connect:event=unreachable,times=2"},
	{Accept, "event delay" + when, events[1:], "connect_error", "accept:nth=2"},
	{Cut, "after requests bytes" + counts, nil, "", "cut:bytes=1M"},
	{PortDown, "after for", nil, "", "port_down:after=2s,for=500ms"},
}

// Points returns every point, in the manual's order.
func Points() []Point {
	points := make([]Point, len(grammars))
	for i, g := range grammars {
		points[i] = g.point
	}
	return points
}

var errnos = []Failure{
	{"EACCES", int(syscall.EACCES)},
	{"EADDRINUSE", int(syscall.EADDRINUSE)},
	{"EADDRNOTAVAIL", int(syscall.EADDRNOTAVAIL)},
	{"EAGAIN", int(syscall.EAGAIN)},
	{"EBUSY", int(syscall.EBUSY)},
	{"ECONNREFUSED", int(syscall.ECONNREFUSED)},
	{"ECONNRESET", int(syscall.ECONNRESET)},
	{"EFAULT", int(syscall.EFAULT)},
	{"EHOSTUNREACH", int(syscall.EHOSTUNREACH)},
	{"EINTR", int(syscall.EINTR)},
	{"EINVAL", int(syscall.EINVAL)},
	{"EIO", int(syscall.EIO)},
	{"EMFILE", int(syscall.EMFILE)},
	{"ENETDOWN", int(syscall.ENETDOWN)},
	{"ENETUNREACH", int(syscall.ENETUNREACH)},
	{"ENOBUFS", int(syscall.ENOBUFS)},
	{"ENODEV", int(syscall.ENODEV)},
	{"ENOENT", int(syscall.ENOENT)},
	{"ENOMEM", int(syscall.ENOMEM)},
	{"ENOSPC", int(syscall.ENOSPC)},
	{"ENOSYS", int(syscall.ENOSYS)},
	{"EOPNOTSUPP", int(syscall.EOPNOTSUPP)},
	{"EPERM", int(syscall.EPERM)},
	{"ETIMEDOUT", int(syscall.ETIMEDOUT)},
}

// statuses has those that can be the first failure of an RC QP. The numbers are rdma-core's ABI.
var statuses = []Failure{
	{"IBV_WC_LOC_LEN_ERR", 1},
	{"IBV_WC_LOC_QP_OP_ERR", 2},
	{"IBV_WC_LOC_PROT_ERR", 4},
	{"IBV_WC_WR_FLUSH_ERR", 5},
	{"IBV_WC_BAD_RESP_ERR", 7},
	{"IBV_WC_LOC_ACCESS_ERR", 8},
	{"IBV_WC_REM_INV_REQ_ERR", 9},
	{"IBV_WC_REM_ACCESS_ERR", 10},
	{"IBV_WC_REM_OP_ERR", 11},
	{"IBV_WC_RETRY_EXC_ERR", 12},
	{"IBV_WC_RNR_RETRY_EXC_ERR", 13},
	{"IBV_WC_FATAL_ERR", 19},
	{"IBV_WC_GENERAL_ERR", 21},
}

var events = []Failure{
	{"RDMA_CM_EVENT_REJECTED", 8},
	{"RDMA_CM_EVENT_UNREACHABLE", 7},
	{"RDMA_CM_EVENT_CONNECT_ERROR", 6},
}
