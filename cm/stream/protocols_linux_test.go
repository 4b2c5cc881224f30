package stream_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/warpcm/warpcm/cm/stream"
)

// Requests in a row must share a connection. net/http interrupts a Read after each one,
// and crypto/tls would give the connection up if that did not look temporary.
func TestHTTP(t *testing.T) {
	for _, scheme := range []string{"http", "https", "h2"} {
		t.Run(scheme, func(t *testing.T) {
			r := newRig(t)
			server := &httptest.Server{Listener: r.listen(stream.Config{}), EnableHTTP2: scheme == "h2", Config: &http.Server{
				Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
					body, _ := io.ReadAll(request.Body)
					_, _ = w.Write(body)
				}),
			}}
			if scheme == "http" {
				server.Start()
			} else {
				server.StartTLS()
			}
			defer server.Close()
			var dials atomic.Int32
			client := server.Client()
			client.Transport.(*http.Transport).MaxConnsPerHost = 1
			client.Transport.(*http.Transport).DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
				dials.Add(1)
				return stream.Dial(ctx, r.m, address, stream.Config{})
			}
			for _, size := range []int{0, 1, 5000, 0, 3 << 20, 7} {
				response, err := client.Post(server.URL, "", bytes.NewReader(noise(size)))
				r.ok(err)
				r.readToEOF(response.Body, noise(size))
				response.Body.Close()
			}
			if n := dials.Load(); n > 2 { // the client may drop one whose request it was slow to finish writing
				t.Errorf("the requests took %d connections", n)
			}
		})
	}
}

func TestGRPC(t *testing.T) {
	bothManagers(t, func(r *rig) {
		server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
			var message wrapperspb.BytesValue
			if err := call.RecvMsg(&message); err != nil {
				return err
			}
			return call.SendMsg(&message)
		}))
		l := r.listen(stream.Config{})
		served := background(func() error { return server.Serve(l) })
		conn, err := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return stream.Dial(ctx, r.m, address, stream.Config{})
			}))
		r.ok(err)
		defer conn.Close()

		var calls errgroup.Group
		for i := range 22 {
			calls.Go(func() error {
				var reply wrapperspb.BytesValue
				data := noise(1 << i)
				if err := conn.Invoke(r.ctx, "/test/Echo", wrapperspb.Bytes(data), &reply); err != nil || !bytes.Equal(reply.GetValue(), data) {
					return fmt.Errorf("an echo of %d bytes gave %d and %v", len(data), len(reply.GetValue()), err)
				}
				return nil
			})
		}
		r.ok(calls.Wait())
		server.GracefulStop()
		r.ok(served())
	})
}
