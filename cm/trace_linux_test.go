package cm_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/trace"
	"github.com/warpcm/warpcm/transport"
)

// A recording is one trace.
type recording struct {
	text  string
	lines []trace.Line
}

// record turns tracing on, and returns a way to read the traces that hold some text.
func (r *rig) record() func(holding ...string) []recording {
	dir := r.TempDir()
	r.Setenv(trace.DirEnv, dir)
	r.Cleanup(func() { r.m.Close() }) // which finishes the files before they are removed
	return func(holding ...string) (found []recording) {
		paths, _ := filepath.Glob(filepath.Join(dir, "*"))
		for _, path := range paths {
			text, err := os.ReadFile(path)
			r.ok(err)
			rec := recording{text: string(text)}
			if slices.ContainsFunc(holding, func(s string) bool { return !strings.Contains(rec.text, s) }) {
				continue
			}
			for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
				var l trace.Line
				if r.ok(json.Unmarshal(line, &l)); len(rec.lines) > 0 && l.Time.Before(rec.lines[len(rec.lines)-1].Time) {
					r.Errorf("time goes back at %s", line)
				}
				rec.lines = append(rec.lines, l)
			}
			found = append(found, rec)
		}
		return found
	}
}

// story lists the events of the kinds, with their operations and sizes. A message is one entry.
func (rec recording) story(kinds ...trace.Event) string {
	var words []string
	size := map[trace.Event]int{}
	for _, l := range rec.lines {
		switch {
		case !slices.Contains(kinds, l.Event):
		case l.Bytes == nil:
			words = append(words, strings.TrimSpace(fmt.Sprint(l.Event, " ", l.Op, l.By)))
		case l.More:
			size[l.Event] += *l.Bytes
		case l.Segments == 0 || *l.Bytes > 0: // an empty message is the engine's own
			words = append(words, fmt.Sprint(l.Op, " ", size[l.Event]+*l.Bytes))
			size[l.Event] = 0
		}
	}
	return strings.Join(words, ", ")
}

func TestTraceOfAConnection(t *testing.T) {
	for _, secrets := range []bool{false, true} {
		t.Run(fmt.Sprint("secrets=", secrets), func(t *testing.T) {
			t.Setenv(trace.KeysEnv, fmt.Sprint(secrets))
			t.Setenv(trace.PayloadEnv, fmt.Sprint(secrets))
			suite(t, func(r *rig) { traceAConnection(r, secrets) })
		})
	}
}

func traceAConnection(r *rig, secrets bool) {
	traces := r.record()
	cq := transport.NewCQ(1)
	qp, err := transport.NewPD().NewQP(transport.QPConfig{RecvCQ: cq})
	r.ok(errors.Join(err, qp.PostRecv(transport.RecvWR{ID: 77, Buf: make([]byte, 9)})))
	client, server := r.connect(r.listen(cm.ListenConfig{}), cm.Params{QP: qp, PrivateData: []byte("password")}, cm.Params{})
	mr, err := server.QP().PD().Register(make([]byte, 300_000), transport.RemoteRead|transport.RemoteWrite)
	r.ok(err)
	r.ok(client.Write(r.ctx, bytes.Repeat([]byte("bulk"), 75_000), mr.Remote()))
	r.ok(client.Read(r.ctx, make([]byte, 200_000), mr.Remote()))
	r.ok(client.Send(r.ctx, []byte("secret")))
	r.hear(server, "secret")
	r.ok(client.Close())
	active := traces(`"role":"active"`)[0] // as a program that exits now leaves it
	if _, err := server.RecvMessage(r.ctx); !errors.Is(err, io.EOF) {
		r.Fatal(err)
	}
	r.ok(server.Close())
	passive := traces(`"role":"passive"`)[0]

	const requests = "write 300000, read_request 28, send 6"
	for _, tt := range [][2]string{
		{active.story(trace.Post), "recv 9, write 300000, read 200000, send 6"},
		{active.story(trace.Completion), "write 300000, read 200000, send 6, completion recv"},
		{active.story(trace.Sent), requests},
		{passive.story(trace.Received), requests},
		{passive.story(trace.Sent), "read_response 200000"},
		{active.story(trace.Received), "read_response 200000"},
		{active.story(trace.Start, trace.Established, trace.Closing, trace.End, trace.FIN, trace.Closed), "start, established, closing, end local, fin, closed"},
		{passive.story(trace.Start, trace.Established, trace.Closing, trace.End, trace.FIN, trace.Closed), "start, established, end peer, closed"},
		{active.lines[0].Local + " " + active.lines[0].Remote, fmt.Sprint(client.LocalAddr(), " ", client.RemoteAddr())},
	} {
		if tt[0] != tt[1] {
			r.Errorf("got %q, want %q", tt[0], tt[1])
		}
	}
	for _, want := range []string{`"step":"tcp"`, `"step":"handshake"`, `"mpa_revision":2`, `"request":1,"id":77,"op":"recv","flushed":true`} {
		if !strings.Contains(active.text, want) {
			r.Errorf("the trace lacks %s:\n%s", want, active.text)
		}
	}
	var segments uint64
	for _, l := range active.lines {
		if l.Event == trace.Sent {
			segments += uint64(l.Segments)
		}
	}
	if want := qp.Stats().Sent.FPDUs; segments != want {
		r.Errorf("the trace has %d segments, and the counter %d", segments, want)
	}
	encoded := func(s string) string { return hex.EncodeToString([]byte(s)) }
	for _, secret := range []string{encoded("password"), encoded("secret"), encoded("bulk"), fmt.Sprint(`"stag":`, mr.Remote().STag)} {
		if strings.Contains(passive.text, secret) != secrets || !secrets && strings.Contains(active.text, secret) {
			r.Errorf("with secrets=%v, look for %s in\n%s%s", secrets, secret, active.text, passive.text)
		}
	}
}

func TestTraceOfATerminateHasNoKey(t *testing.T) {
	suite(t, func(r *rig) {
		traces := r.record()
		client, server := r.connect(r.listen(cm.ListenConfig{}), cm.Params{}, cm.Params{})
		r.ok(client.Write(r.ctx, []byte("x"), transport.Remote{STag: 0xabcdef12, Offset: 987654321987, Length: 1}))
		if err := r.end(server); !strings.Contains(err.Error(), "abcdef12") {
			r.Fatalf("got %v", err)
		}
		r.ok(errors.Join(client.QP().WaitClosed(r.ctx), server.QP().WaitClosed(r.ctx)))
		if n := len(traces(`"op":"terminate"`, `"event":"end","error":{"code":"terminated"`)); n != 2 {
			r.Errorf("%d traces have the Terminate, of %v", n, traces())
		}
		if leaks := slices.Concat(traces("abcdef12"), traces(fmt.Sprint(uint32(0xabcdef12))), traces("987654321987")); len(leaks) > 0 {
			r.Errorf("the key is in %s", leaks[0].text)
		}
	})
}

func TestTracesOfFailedSetUps(t *testing.T) {
	suite(t, func(r *rig) {
		traces := r.record()
		failed := func(role string, code cmerr.Code, more ...string) error {
			if found := traces(append(more, `"role":"`+role, `"event":"failed"`, `"code":"`+string(code))...); len(found) == 0 {
				return fmt.Errorf("no %s trace failed with %s, of %v", role, code, traces())
			}
			return nil
		}
		// A failed Dial has written its trace when it returns.
		_, _ = r.m.Dial(r.ctx, "127.0.0.1:1", cm.Params{})
		r.ok(failed("active", cmerr.Refused, `"remote":"127.0.0.1:1"`, `"step":"tcp"`))
		_, _ = r.m.Dial(r.ctx, "no port", cm.Params{})
		r.ok(failed("active", cmerr.Invalid, `"remote":"no port"`))
		l := r.listen(cm.ListenConfig{})
		dialed := r.dial(r.ctx, l.Addr(), cm.Params{})
		r.ok(r.next(l).Reject([]byte("private")))
		_, _ = dialed()
		r.ok(failed("active", cmerr.Rejected))
		labtest.Eventually(r, func() error { return failed("passive", cmerr.Rejected) })

		stranger, err := net.Dial("tcp", l.Addr().String())
		r.ok(err)
		defer stranger.Close()
		r.ok(errOf(stranger.Write([]byte("AUTH private password\r\n"))))
		labtest.Eventually(r, func() error { return failed("passive", cmerr.Protocol, stranger.LocalAddr().String()) })
		if leaks := slices.Concat(traces("private"), traces(hex.EncodeToString([]byte("private")))); len(leaks) > 0 {
			r.Errorf("the peer's bytes are in %s", leaks[0].text)
		}
	})
}
