// Streams runs net/http and grpc-go over RDMA, with both ends in this process.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
)

func main() {
	ctx := context.Background()
	m, err := cm.Open(cm.Config{})
	check(err)
	defer m.Close()
	overHTTP(ctx, m)
	overGRPC(ctx, m)
}

func overHTTP(ctx context.Context, m *cm.Manager) {
	l, err := stream.Listen(ctx, m, "127.0.0.1:0", stream.Config{})
	check(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello over iWARP")
	})}
	go server.Serve(l) //nolint:errcheck // it ends with the server
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return stream.Dial(ctx, m, address, stream.Config{})
		},
	}}
	response, err := client.Get("http://" + l.Addr().String())
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(err)
	fmt.Printf("HTTP: %s, %q\n", response.Status, body)
}

func overGRPC(ctx context.Context, m *cm.Manager) {
	l, err := stream.Listen(ctx, m, "127.0.0.1:0", stream.Config{})
	check(err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go server.Serve(l) //nolint:errcheck // it ends with the server
	defer server.Stop()

	conn, err := grpc.NewClient(l.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return stream.Dial(ctx, m, address, stream.Config{})
		}))
	check(err)
	defer conn.Close()
	reply, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	check(err)
	fmt.Println("gRPC:", reply.GetStatus())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
