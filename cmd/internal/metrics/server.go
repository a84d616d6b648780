package metrics

import (
	"compress/gzip"
	"context"
	"errors"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
)

// Each scrape holds a copy of every policy, so only a few may run at once.
const mostScrapes = 4

// Handler serves /metrics. The caller may add paths of its own.
func (e Exporter) Handler() *http.ServeMux {
	if e.devices == nil {
		e.devices, e.read = loader.Devices, status.ReadInParts
	}
	running := make(chan struct{}, mostScrapes)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		select {
		case running <- struct{}{}:
			defer func() { <-running }()
			e.scrape(w, r)
			// Else the next scrape's copy would be made beside this one.
			debug.FreeOSMemory()
		default:
			http.Error(w, "too many scrapes at once", http.StatusServiceUnavailable)
		}
	})
	mux.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	return mux
}

// scrape has nobody to tell of a failure to write: the client has gone.
func (e *Exporter) scrape(w http.ResponseWriter, r *http.Request) {
	hooks, err := e.gather()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		_ = e.write(w, hooks)
		return
	}
	w.Header().Set("Content-Encoding", "gzip")
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for a wrong level
	_ = e.write(zipped, hooks)
	_ = zipped.Close()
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
