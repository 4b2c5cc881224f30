package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const mib = 1 << 20

// memoryOf returns a field of a process's status, such as VmRSS, in MiB.
func memoryOf(t *testing.T, p *labtest.Process, field string) int {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid())))(t)
	return must(strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)[1])))(t) >> 10
}

func hostedAPI(socket string) (pb.ConnectionManagerServiceClient, *grpc.ClientConn, error) {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return pb.NewConnectionManagerServiceClient(conn), conn, err
}

func connectTo(remote string) *pb.OpenRequest {
	return &pb.OpenRequest{Operation: &pb.OpenRequest_Connect{Connect: &pb.Connect{Remote: remote}}}
}

// hoarder holds one of everything, both hosted and as a Go manager, until it is
// killed. Its arguments are the daemon's socket and a peer's address.
func hoarder(args []string) error {
	ctx := context.Background()
	api, _, err := hostedAPI(args[0])
	if err != nil {
		return err
	}
	domain, err := first(api.OpenDomain(ctx, &pb.OpenDomainRequest{}))
	if err != nil {
		return err
	}
	region, err := api.Register(ctx, &pb.RegisterRequest{DomainId: domain.DomainId, Length: 128 * mib, RemoteRead: true})
	data := bytes.Repeat([]byte{1}, 4*mib)
	for at := uint64(0); err == nil && at < region.Length; at += 4 * mib {
		_, err = api.Store(ctx, &pb.StoreRequest{RegionId: region.RegionId, Position: at, Data: data})
	}
	if err != nil {
		return err
	}
	hosted, err := first(api.Listen(ctx, &pb.ListenRequest{Local: "127.0.0.1:0"}))
	if err != nil {
		return err
	}
	conn, err := api.Open(ctx)
	if err != nil {
		return err
	}
	unfinished := &pb.OpenRequest{Operation: &pb.OpenRequest_Send{Send: &pb.Send{Data: data, More: true}}}
	if err := errors.Join(conn.Send(connectTo(args[1])), conn.Send(unfinished)); err != nil {
		return err
	}

	m, err := client.Open(ctx, client.Config{Socket: args[0]})
	if err != nil {
		return err
	}
	l, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
	if err != nil {
		return err
	}
	handedOff, err := m.Dial(ctx, args[1], cm.Params{})
	if err != nil {
		return err
	}
	fmt.Println("holding", hosted.GetListening().Local, l.Addr(), "now")
	<-handedOff.Done()
	return handedOff.Err()
}

func first[T any](stream grpc.ServerStreamingClient[T], err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return stream.Recv()
}

// A busy machine may delay one attempt, but a daemon that is slow fails them all.
func TestKillingAClientFreesEverythingWithinASecond(t *testing.T) {
	for range 5 {
		if killAClient(t) < time.Second {
			return
		}
	}
	t.Error("it took more than a second each time")
}

// killAClient returns the time until all that a killed client held is free.
func killAClient(t *testing.T) time.Duration {
	daemon, socket := startDaemon(t)
	ctx, m := patient(t), must(cm.Open(cm.Config{}))(t)
	defer m.Close()
	admin := must(client.OpenAdmin(ctx, client.Config{Socket: socket}))(t)
	defer admin.Close()
	l := must(m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)

	victim := labtest.Self(t).Start(labtest.RoleCommand("hoarder", socket, l.Addr().String()))
	var peers []*cm.Conn
	for range 2 {
		peers = append(peers, must(must(l.Next(ctx))(t).Accept(ctx, cm.Params{}))(t))
	}
	listeners, dialed := victim.Await(`holding (\S+) (\S+) now`)[1:], make(chan error, 2)
	for _, addr := range listeners {
		go func() { _, err := m.Dial(ctx, addr, cm.Params{}); dialed <- err }()
	}
	labtest.Eventually(t, func() error {
		if list := must(admin.Connections(ctx))(t); len(list) != 6 {
			return fmt.Errorf("the daemon holds %+v, want two listeners, two requests and two connections", list)
		}
		return nil
	})
	before := memoryOf(t, daemon, "VmRSS")

	start := time.Now()
	victim.Kill()
	for _, peer := range peers {
		select {
		case <-peer.Done():
		case <-ctx.Done():
			t.Fatal("a peer has not heard")
		}
		if err := <-dialed; !errors.Is(err, cmerr.Rejected) {
			t.Errorf("an unanswered request ended with %v", err)
		}
	}
	labtest.Eventually(t, func() error {
		for _, q := range must(admin.Status(ctx))(t).Quotas[:3] {
			if q.Used != 0 {
				return fmt.Errorf("still in use: %+v", q)
			}
		}
		if now := memoryOf(t, daemon, "VmRSS"); now > before-100 {
			return fmt.Errorf("the daemon had %d MiB and still has %d", before, now)
		}
		return nil
	})
	elapsed := time.Since(start)
	t.Logf("all was freed in %v", elapsed)
	for _, addr := range listeners {
		must(net.Listen("tcp", addr))(t).Close()
	}
	return elapsed
}

func TestAClientThatNeverReadsCostsNoMemory(t *testing.T) {
	for _, size := range []int{1024, mib} {
		t.Run(fmt.Sprint(size, " bytes"), func(t *testing.T) {
			daemon, socket := startDaemon(t)
			ctx, m := patient(t), must(cm.Open(cm.Config{}))(t)
			defer m.Close()
			l := must(m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}))(t)
			api, conn, err := hostedAPI(socket)
			labtest.Check(t, err)
			defer conn.Close()
			labtest.Check(t, must(api.Open(ctx))(t).Send(connectTo(l.Addr().String())))
			peer := must(must(l.Next(ctx))(t).Accept(ctx, cm.Params{}))(t)
			defer peer.QP().Abort(nil)
			before := memoryOf(t, daemon, "VmHWM")

			// The peer sends 2 GiB, or as much of it as it is let.
			var sent atomic.Int64
			go func() {
				for buf := make([]byte, size); sent.Load()*int64(size) < 2<<30 && peer.Send(ctx, buf) == nil; {
					sent.Add(1)
				}
			}()
			for last := int64(-1); sent.Load() != last || last == 0; time.Sleep(500 * time.Millisecond) {
				last = sent.Load()
				labtest.Check(t, ctx.Err())
			}
			after := memoryOf(t, daemon, "VmHWM")
			t.Logf("the peer was stopped after %d messages; the daemon's peak went from %d to %d MiB", sent.Load(), before, after)
			if most := map[bool]int{false: 32, true: 96}[labtest.Race()]; after-before > most || peer.Err() != nil {
				t.Errorf("want a rise of at most %d MiB and a live connection, which has %v", most, peer.Err())
			}
		})
	}
}
