package metrics

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestStalledClientsShutNobodyOut(t *testing.T) {
	// More than the sockets between client and server can hold.
	large := make([]byte, 64<<20)
	server := httptest.NewServer(&pages{render: func() (pieces, error) { return pieces{large}, nil }})
	defer server.Close()
	client := http.Client{Timeout: time.Minute}
	request, err := http.NewRequest(http.MethodGet, server.URL, nil)
	must(t, err)
	request.Header.Set("Accept-Encoding", "gzip")

	var bodies []io.Reader
	for range 2 * mostPages {
		response, err := client.Do(request)
		must(t, err)
		defer response.Body.Close()
		bodies = append(bodies, response.Body)
	}
	for i, body := range bodies {
		n, err := io.Copy(io.Discard, body)
		if whole := err == nil && n == int64(len(large)); whole != (i >= mostPages) {
			t.Errorf("client %d got %d bytes and %v: want the newest %d served, and the others cut off", i, n, err, mostPages)
		}
	}
}
