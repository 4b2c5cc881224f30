package server_test

import (
	"errors"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/server"
)

func TestARejectionAtAQuotaNamesTheLimit(t *testing.T) {
	u := connectTo(t, startDaemon(t, server.Config{Limits: server.Limits{Connections: 1, HostedMemory: 64 << 10}}).Socket())
	m, l := embedded(t), u.listen()
	wantReason := func(err error, want string) {
		t.Helper()
		if e, ok := errors.AsType[*cmerr.Error](err); !ok || e.Reject == nil || string(e.Reject.PrivateData) != want {
			t.Errorf("got %#v, want a rejection with %q", err, want)
		}
	}
	req, dialed := u.request(m, l, cm.Params{})
	must(u.Reject(u.ctx, &pb.RejectRequest{RequestId: req.Id}))(t)
	wantReason(errorOf(dialed()), "")

	req, dialed = u.request(m, l, cm.Params{})
	wantReason(errorOf(m.Dial(u.ctx, l.Local, cm.Params{})), "warpcmd is at a quota: --max-connections")

	wantStatus(t, u.open(accept(req.Id)).end(), codes.ResourceExhausted, "--max-hosted-memory")
	must(u.Reject(u.ctx, &pb.RejectRequest{RequestId: req.Id}))(t)
	wantReason(errorOf(dialed()), "warpcmd is at a quota: --max-hosted-memory")
}
