package metrics

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"net"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
)

// Handler serves /metrics. The caller may add paths of its own.
func (e Exporter) Handler() *http.ServeMux {
	if e.devices == nil {
		e.devices, e.read = loader.Devices, status.ReadInParts
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", &pages{render: e.render})
	mux.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	return mux
}

// render returns a scrape's text, compressed: it takes far less memory so than what it is made from.
func (e *Exporter) render() (pieces, error) {
	// Else the next scrape's copy of the policies would be made beside this one.
	defer debug.FreeOSMemory()
	var files []File
	if e.Files != nil {
		files = e.Files()
	}
	hooks, err := e.gather(files)
	if err != nil {
		return nil, err
	}
	var text pieces
	buffered := bufio.NewWriterSize(&text, 64<<10)
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // fails only for a wrong level
	err = errors.Join(write(zipped, hooks, files), zipped.Close(), buffered.Flush())
	return text, err
}

// Serve answers requests until ctx is done.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   2 * time.Minute,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
