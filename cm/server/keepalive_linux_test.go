package server_test

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// The test speaks HTTP/2 itself, since gRPC's Go client pings only once in 10 s.
func TestAnyKeepaliveIsAccepted(t *testing.T) {
	conn := must(net.Dial("unix", startDaemon(t, server.Config{}).Socket()))(t)
	defer conn.Close()
	labtest.Check(t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
	must(io.WriteString(conn, http2.ClientPreface))(t)
	framer := http2.NewFramer(conn, conn)
	labtest.Check(t, framer.WriteSettings())
	await := func(wanted func(http2.Frame) bool) {
		t.Helper()
		for f := must(framer.ReadFrame())(t); !wanted(f); f = must(framer.ReadFrame())(t) {
			if goAway, ok := f.(*http2.GoAwayFrame); ok {
				t.Fatalf("GOAWAY: %s", goAway.DebugData())
			}
		}
	}
	ping := func() {
		t.Helper()
		for range 10 { // gRPC's default policy bears three
			labtest.Check(t, framer.WritePing(false, [8]byte{}))
			await(func(f http2.Frame) bool { p, ok := f.(*http2.PingFrame); return ok && p.IsAck() })
		}
	}
	ping()

	var headers bytes.Buffer
	encoder := hpack.NewEncoder(&headers)
	for _, h := range [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":authority", "localhost"},
		{":path", pb.ConnectionManagerService_OpenDomain_FullMethodName}, {"content-type", "application/grpc"},
	} {
		labtest.Check(t, encoder.WriteField(hpack.HeaderField{Name: h[0], Value: h[1]}))
	}
	labtest.Check(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: headers.Bytes(), EndHeaders: true}))
	labtest.Check(t, framer.WriteData(1, true, make([]byte, 5))) // an empty message
	await(func(f http2.Frame) bool { return f.Header().Type == http2.FrameData })
	ping()
}
