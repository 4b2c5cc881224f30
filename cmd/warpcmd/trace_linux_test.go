package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestHostedConnectionsAreTraced(t *testing.T) {
	t.Parallel()
	dir, ctx := labtest.TempDir(t), patient(t)
	socket := filepath.Join(dir, "d.sock")
	daemon := labtest.Self(t).Start(command([]string{"WARPCM_TRACE=" + dir}, "--socket", socket))
	daemon.Await("msg=listening")
	api, conn, err := hostedAPI(socket)
	labtest.Check(t, err)
	defer conn.Close()
	m := must(cm.Open(cm.Config{}))(t)
	defer m.Close()
	l := must(m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)

	refused := must(api.Open(ctx))(t)
	labtest.Check(t, refused.Send(connectTo("127.0.0.1:1")))
	for err == nil {
		_, err = refused.Recv()
	}
	stream := must(api.Open(ctx))(t)
	labtest.Check(t, stream.Send(connectTo(l.Addr().String())))
	peer := must(must(l.Next(ctx))(t).Accept(ctx, cm.Params{}))(t)
	labtest.Check(t, stream.Send(&pb.OpenRequest{Operation: &pb.OpenRequest_Send{Send: &pb.Send{Data: []byte("hello")}}}))
	must(peer.RecvMessage(ctx))(t)
	labtest.Check(t, daemon.Signal(syscall.SIGTERM))
	daemon.Succeed()

	paths := must(filepath.Glob(dir + "/*.jsonl"))(t)
	if len(paths) != 2 {
		t.Fatalf("the traces are %v", paths)
	}
	for i, want := range []string{`"failed".*"refused"`, `"established".*"sent","op":"send","bytes":5.*"end".*"closed"`} {
		want = fmt.Sprintf(`(?s)"pid":%d,"client_pid":%d,.*%s`, daemon.Pid(), os.Getpid(), want)
		if text := must(os.ReadFile(paths[i]))(t); !regexp.MustCompile(want).Match(text) {
			t.Errorf("want %s in\n%s", want, text)
		}
	}
}
