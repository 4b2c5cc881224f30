package fault

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func mustParse(t testing.TB, text string) []Rule {
	t.Helper()
	rules, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

var noMemory = Failure{"ENOMEM", int(syscall.ENOMEM)}

var goodSpecs = map[string]Rule{
	"reg_mr":                         {Point: RegMR, Failure: noMemory},
	"reg_mr:errno=eperm,nth=3":       {Point: RegMR, Failure: Failure{"EPERM", int(syscall.EPERM)}, Nth: 3},
	"reg_mr:delay=1.5ms":             {Point: RegMR, Delay: 1500 * time.Microsecond},
	"reg_mr:delay=2,errno=enomem":    {Point: RegMR, Failure: noMemory, Delay: 2 * time.Second},
	"post_send:every=5,from=2":       {Point: PostSend, Failure: noMemory, Every: 5, From: 2},
	"post_recv:prob=25%,times=3":     {Point: PostRecv, Failure: noMemory, Prob: 0.25, Times: 3},
	"post_recv:prob=1e-6,seed=9":     {Point: PostRecv, Failure: noMemory, Prob: 1e-6, Seed: 9},
	"send:after=1m,for=10us":         {Point: Send, Failure: Failure{"IBV_WC_RETRY_EXC_ERR", 12}, After: time.Minute, For: 10 * time.Microsecond},
	"send:status=rem_access":         {Point: Send, Failure: Failure{"IBV_WC_REM_ACCESS_ERR", 10}},
	"recv:status=ibv_wc_loc_len_err": {Point: Recv, Failure: Failure{"IBV_WC_LOC_LEN_ERR", 1}},
	"connect":                        {Point: Connect, Failure: Failure{"RDMA_CM_EVENT_REJECTED", 8}},
	"accept:event=unreachable":       {Point: Accept, Failure: Failure{"RDMA_CM_EVENT_UNREACHABLE", 7}},
	"cut:after=1s,nth=2":             {Point: Cut, Age: time.Second, Nth: 2},
	"cut:bytes=1.5k,requests=7":      {Point: Cut, Bytes: 1536, Requests: 7},
	"port_down:after=0,for=1h":       {Point: PortDown, For: time.Hour},
}

func TestParse(t *testing.T) {
	for spec, want := range goodSpecs {
		want.Text, want.Seed = spec, max(want.Seed, 1)
		if diff := cmp.Diff([]Rule{want}, mustParse(t, spec)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", spec, diff)
		}
	}
}

func TestSpellings(t *testing.T) {
	want := mustParse(t, "reg_mr:errno=enomem,delay=5ms;cut:bytes=1m")
	for _, text := range []string{
		"REG_MR:ERRNO=ENOMEM,DELAY=5MS;CUT:BYTES=1M",
		" reg_mr : errno = ENOMEM , delay = 5 ms ; cut :\tbytes = 1 M ",
		"ibv_reg_mr:errno=ENOMEM,delay=5ms,;cut:bytes=1M;",
		"reg-mr:errno=ENOMEM,delay=5ms\r\n\r\ncut:bytes=1M\r\n",
		"reg_mr:errno=ENOMEM,\u00a0delay=5ms;None;cut:bytes=1M",
	} {
		if diff := cmp.Diff(want, mustParse(t, text)); diff != "" {
			t.Errorf("%q (-want +got):\n%s", text, diff)
		}
	}
	if rules := mustParse(t, " none; "); len(rules) > 0 {
		t.Errorf("none gave %v", rules)
	}
}

var badSpecs = map[string]string{
	"regmr":                            `"regmr" is not something that can fail (those are alloc_pd, reg_mr,`,
	":nth=1":                           "is not something that can fail",
	"reg_mr nth=1":                     "a colon must follow reg_mr",
	"reg_mr,nth=1":                     "a colon must follow reg_mr",
	"reg_mr:3":                         `reg_mr has no key "3" (it has errno, delay, nth,`,
	"reg_mr:nth=1 errno=EIO":           "a comma must separate the settings",
	"reg_mr:nth=1,send":                `no key "send"`,
	"reg_mr:nth":                       `nth must be a whole number from 1 up, not ""`,
	"reg_mr:nth=0":                     "from 1 up",
	"reg_mr:nth=1 2":                   "from 1 up",
	"reg_mr:nth=-1":                    "from 1 up",
	"reg_mr:nth=1,nth=2":               "nth is given twice",
	"reg_mr:nth=1,every=2":             "nth names one occasion",
	"reg_mr:seed=1":                    "seed needs prob",
	"reg_mr:errno=12":                  "errno must be one of EACCES, ",
	"reg_mr:status=general_err":        `no key "status"`,
	"post_send:delay=1s":               `no key "delay"`,
	"send:status=success":              "status must be one of loc_len_err, ",
	"accept:event=rejected":            "event must be one of unreachable, connect_error, not",
	"send:prob=0":                      "above 0 and up to 1",
	"send:prob=50":                     "above 0 and up to 1",
	"send:prob=nan":                    "above 0 and up to 1",
	"send:prob=0,5":                    "above 0 and up to 1",
	"send:delay=0":                     "a time such as",
	"send:after=25h":                   "up to 24h",
	"send:after=1,5s":                  `no key "5s"`,
	"cut":                              "cut needs after, requests or bytes",
	"cut:bytes=0.5":                    "a whole number of bytes",
	"port_down:nth=1":                  "(it has after, for)",
	"send:" + strings.Repeat(",", 300): "longer than 256 bytes",
	strings.Repeat("send;", 65):        "at most 64 faults",
}

func TestErrorsGiveTheCauseAndAnExample(t *testing.T) {
	for spec, want := range badSpecs {
		_, err := Parse(spec)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: the error is %v, want %q", spec, err, want)
			continue
		}
		if _, example, _ := strings.Cut(err.Error(), "; for example, "); len(mustParse(t, example)) != 1 {
			t.Errorf("%q: no example in %v", spec, err)
		}
	}
	for _, g := range grammars {
		if got := mustParse(t, g.example)[0].Point; got != g.point {
			t.Errorf("the example of %s is one of %s", g.point, got)
		}
	}
}

// cmctl gives the libraries what Format returns, so that must mean the same.
func FuzzParse(f *testing.F) {
	for spec := range goodSpecs {
		f.Add(spec)
	}
	for spec := range badSpecs {
		f.Add(spec)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := Parse(text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\x00") {
				t.Errorf("the error is not one line: %q", err)
			}
			return
		}
		if diff := cmp.Diff(rules, mustParse(t, Format(rules))); diff != "" {
			t.Errorf("%q changed (-first +second):\n%s", text, diff)
		}
		plan := NewPlan(rules)
		for _, r := range rules {
			plan.Next(r.Point, r.After)
		}
		for _, o := range plan.Outages() {
			if o.Start >= o.End {
				t.Errorf("%q has the outage %v", text, o)
			}
		}
	})
}
