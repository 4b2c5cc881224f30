//go:build linux

package load

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
)

// serveHTTP answers "GET /N" with message N.
func (e *end) serveHTTP(l net.Listener) error {
	return http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.ParseInt(r.URL.Path[1:], 10, 64)
		_, _ = w.Write(e.message(n)) // the client notices a failure
	}))
}

func (e *end) requestHTTP(dial func() (net.Conn, error)) driver {
	client := &http.Client{Transport: &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return dial() },
		MaxIdleConnsPerHost: e.Parallel,
	}}
	var count atomic.Int64
	return e.churn(func() error {
		n := count.Add(1)
		response, err := client.Get("http://bench/" + strconv.FormatInt(n, 10))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		return e.check(n, body)
	})
}
