//go:build programs

package programs

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// failing returns a host like h whose programs have these faults. They run
// without WARPCM_LOG, since a fault is logged in any case.
func (h *host) failing(specs ...string) *host {
	faulty := *h
	faulty.flags, faulty.env = slices.Clone(h.flags), append(slices.Clone(h.env), "WARPCM_LOG=")
	for _, spec := range specs {
		faulty.flags = append(faulty.flags, "--fail", spec)
	}
	return &faulty
}

// shows waits until the job has printed a match for each pattern. It is for a
// program that may hang after a failure, or exit 0.
func (j *job) shows(patterns ...string) *job {
	j.t.Helper()
	for _, pattern := range patterns {
		j.Await("(?m)" + pattern)
	}
	return j
}

const (
	retriesExceeded = `Failed status transport retry counter exceeded \(12\)`
	// An rping that has lost its connection may exit on a completion, before it has read the event.
	rpingLost = `DISCONNECT EVENT|cq completion failed status 1[12]`
)

func TestFaultsOfCalls(t *testing.T) {
	h, _ := twoHosts(t)
	for _, tt := range []struct{ spec, line, logged, reported string }{
		{"alloc_pd", "ibv_rc_pingpong", "alloc_pd #1 fails with ENOMEM", `Couldn't allocate PD`},
		{"reg_mr", "ibv_rc_pingpong", "reg_mr #1 fails with ENOMEM", `Couldn't register MR`},
		{"create_cq", "ibv_rc_pingpong", "create_cq #1 fails with ENOMEM", `Couldn't create CQ`},
		{"create_srq", "ibv_srq_pingpong", "create_srq #1 fails with ENOMEM", `Couldn't create SRQ`},
		{"create_qp:nth=3", "ibv_srq_pingpong", "create_qp #3 fails with ENOMEM", `Couldn't create QP\[2\]`},
		{"modify_qp", "ibv_rc_pingpong", "modify_qp #1 fails with EINVAL", `Failed to modify QP to INIT`},
		{"post_recv:from=8", "ibv_rc_pingpong", "post_recv #8 fails with ENOMEM", `Couldn't post receive \(7\)`},
		{"post_recv:every=5", "ibv_srq_pingpong", "post_recv #5 fails with ENOMEM", `Couldn't post receive \(4\)`},
		{"create_id:errno=EMFILE", "rping -s", "create_id #1 fails with EMFILE", `rdma_create_id: Too many open files`},
		{"bind_addr", "rping -s", "bind_addr #1 fails with EADDRINUSE", `rdma_bind_addr: Address already in use`},
		{"listen:errno=EACCES", "rping -s", "listen #1 fails with EACCES", `rdma_listen: Permission denied`},
	} {
		h.failing(tt.spec).start(tt.line).fails(`^warpcm: fault: `+tt.logged+` \(--fail `+strings.ToLower(tt.spec)+`\)$`, tt.reported)
	}
}

// The programs of this test connect their QPs by number.
func TestFaultsOfWork(t *testing.T) {
	const pingpong, writes = "ibv_rc_pingpong -n 100000000", "ib_write_bw -F -s 4096 -n 100000000"
	for _, tt := range []struct {
		spec, line     string
		client, server []string // what each must print
	}{
		{"post_send:nth=5", pingpong, []string{`post_send #5 fails`, `Couldn't post send`}, nil},
		{"post_send:nth=7", writes + " -l 4", []string{`post_send #7 fails`, `Couldn't post send: qp 0 scnt=4`}, nil},
		{"send:nth=5", pingpong, []string{`send #5 fails`, retriesExceeded}, nil},
		{"send:nth=5,status=rnr_retry_exc_err", pingpong, []string{`Failed status RNR retry counter exceeded \(13\)`}, nil},
		{"send:after=200ms,status=loc_prot_err", pingpong, []string{`Failed status local protection error \(4\)`}, nil},
		{"send:nth=9,status=rem_access_err", writes + " -Q 1", []string{`Failed status 10:`, `ccnt=8$`}, []string{`QP \d+: .*Terminate 1/1/0`}},
		{"recv:nth=5,status=loc_len_err", pingpong, []string{`recv #5 fails`, `Failed status local length error \(1\) for wr_id 1`}, nil},
		{"recv:nth=5", "ibv_srq_pingpong", []string{`Failed status local protection error \(4\)`}, nil},
		{"connect", pingpong, []string{`connect #1 is never answered`, retriesExceeded}, nil},
		{"cut:requests=20", pingpong, []string{`connection #1 is cut after 20 requests and 81920 bytes`, retriesExceeded}, nil},
		{"cut:bytes=1M", writes + " -Q 1", []string{`cut after 256 requests and 1048576 bytes`, `Failed status 12:`, `ccnt=256$`}, nil},
		{"cut:after=100ms", writes, []string{`connection #1 is cut after 100ms`, `Failed status 12:`}, nil},
	} {
		t.Run(tt.spec, func(t *testing.T) {
			server, client := twoHosts(t)
			line := tt.line
			if strings.HasPrefix(line, "ibv_") { // a server that is left waiting then sleeps
				line += " -e -g 0"
			}
			s := server.serve(line)
			client.failing(tt.spec).start(line + " " + server4).fails(tt.client...)
			s.shows(tt.server...).never(`warpcm: fault`)
		})
	}
}

// Here the server has the fault, and its peer reports it.
func TestFaultsAsThePeerSeesThem(t *testing.T) {
	for _, tt := range []struct{ spec, line, reported string }{
		{"connect", "ibv_rc_pingpong -e -g 0", retriesExceeded},
		{"cut:after=100ms", "ib_read_bw -F -s 4096 -n 100000000", `Failed status 12:`},
		{"accept", "rping -C 1", `RDMA_CM_EVENT_REJECTED, error 28`},
		{"cut:requests=6", "rping", rpingLost},
	} {
		t.Run(tt.spec, func(t *testing.T) {
			server, client := twoHosts(t)
			serverFlag, clientFlag := "", " "
			if strings.HasPrefix(tt.line, "rping") {
				serverFlag, clientFlag = " -s", " -c -a "
			}
			s := server.failing(tt.spec).serve(tt.line + serverFlag)
			client.start(tt.line + clientFlag + server4).shows(tt.reported).never(`warpcm: fault`)
			s.shows(`^warpcm: fault: `)
		})
	}
}

func TestFaultsOfRdmaCM(t *testing.T) {
	for spec, reported := range map[string]string{
		"resolve_addr":                    `RDMA_CM_EVENT_ADDR_ERROR, error -110`,
		"resolve_addr:delay=1h":           `RDMA_CM_EVENT_ADDR_ERROR, error -110`, // rping allows 2 s
		"resolve_route:errno=ENETUNREACH": `RDMA_CM_EVENT_ROUTE_ERROR, error -101`,
		"reg_mr:nth=2":                    `send_buf reg_mr failed`,
		"connect":                         `RDMA_CM_EVENT_REJECTED, error 28`,
		"connect:event=unreachable":       `RDMA_CM_EVENT_UNREACHABLE, error -110`,
		"connect:event=connect_error":     `RDMA_CM_EVENT_CONNECT_ERROR, error -71`,
		"port_down":                       `RDMA_CM_EVENT_ADDR_ERROR, error -101`,
		"send:nth=3,status=general_err":   `cq completion failed status 21`,
		"cut:requests=4":                  `cq completion failed status 12`,
		"cut:after=100ms":                 rpingLost,
	} {
		t.Run(spec, func(t *testing.T) {
			server, client := twoHosts(t)
			s := server.serve("rping -s")
			client.failing(spec).start("rping -c -V -a "+server4).shows(reported, `^warpcm: fault: `).never(`mismatch`)
			if strings.HasPrefix(spec, "send") || strings.HasPrefix(spec, "cut") {
				s.shows(rpingLost)
			}
		})
	}
}

// A busy machine can only add to a delay.
func TestDelays(t *testing.T) {
	server, client := twoHosts(t)
	s := server.serve("rping -s -C 3 -vV")
	start := time.Now()
	c := client.failing("connect:delay=300ms", "reg_mr:delay=200ms,nth=1", "send:delay=50ms").start("rping -c -C 3 -vV -a " + server4)
	c.passes(`connect #1 is delayed by 300ms`, `reg_mr #1 is delayed by 200ms`, `send #6 is delayed by 50ms`).pinged(1, 3, 64)
	if took := time.Since(start); took < 800*time.Millisecond {
		t.Errorf("rping took %v", took)
	}
	s.passes().pinged(1, 3, 64)

	const pingpong = "ibv_rc_pingpong -e -g 0 -c -n 10"
	s = server.serve(pingpong)
	c = client.failing("connect:delay=500ms", "send:delay=50ms,from=3").start(pingpong + " " + server4).passes()
	if seconds, _ := strconv.ParseFloat(c.Await(`10 iters in ([\d.]+) seconds`)[1], 64); seconds < 0.7 {
		t.Errorf("ibv_rc_pingpong took %v s", seconds)
	}
	s.passes(`^10 iters in`).never(`invalid data`)
}

func TestPortDown(t *testing.T) {
	t.Run("device", func(t *testing.T) {
		h, _ := twoHosts(t)
		h.failing("port_down").start("ibv_devinfo").passes(`state:\s+PORT_DOWN`, `fault: the port goes down`)
		h.failing("port_down:after=1h").start("ibv_devinfo").passes(`state:\s+PORT_ACTIVE`).never(`fault`)
		const down, up = `\s+event_type IBV_EVENT_PORT_ERR \(10\), port 1\n`, `\s+event_type IBV_EVENT_PORT_ACTIVE \(9\), port 1\n`
		h.failing("port_down:after=50ms,for=50ms", "port_down:after=150ms,for=50ms").start("ibv_asyncwatch").shows(down + up + down + up)
	})
	t.Run("connections", func(t *testing.T) {
		server, client := twoHosts(t)
		const writes = "ib_write_bw -F -s 4096 -n 100000000"
		server.serve(writes)
		client.failing("port_down:after=2s").start(writes+" "+server4).fails(`the port goes down`, `Failed status 12:`)
	})
	t.Run("a request waits", func(t *testing.T) {
		server, client := twoHosts(t)
		s := server.failing("port_down:for=1s").serve("rping -s -C 3 -vV")
		client.start("rping -c -C 3 -vV -a "+server4).passes().pinged(1, 3, 64)
		s.passes(`the port comes back`).pinged(1, 3, 64)
	})
}

func TestTheSameSeedGivesTheSameFaults(t *testing.T) {
	server, client := twoHosts(t)
	logged := regexp.MustCompile(`fault: send #\d+`)
	run := func(seed string) []string {
		const pingpong = "ibv_rc_pingpong -e -g 0 -n 200"
		s := server.serve(pingpong)
		c := client.failing("send:delay=1us,prob=0.2,seed=" + seed).start(pingpong + " " + server4).passes(`^200 iters in`)
		s.passes()
		return logged.FindAllString(c.Stderr(), -1)
	}
	first, again, other := run("1"), run("1"), run("2")
	if len(first) < 20 || len(first) > 60 || !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("the seed 1 gave\n%v\nand then\n%v\nand the seed 2\n%v", first, again, other)
	}
}

func TestLibrariesRefuseABadSpec(t *testing.T) {
	h, _ := twoHosts(t)
	const cause = `^warpcm: WARPCM_FAIL: bad fault "send:nth=x": nth must be .*; for example, send:`
	h.failing().start("env WARPCM_FAIL=send:nth=x ibv_devinfo").fails(cause, `Failed to open device`)
	h.failing().start("env WARPCM_FAIL=send:nth=x rping -s").fails(cause, `Invalid argument`)
}
