package metrics

import (
	"compress/gzip"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// mostPages bounds the memory that clients hold by reading slowly, or not at all.
const mostPages = 4

// pages makes one page at a time, for all the clients that ask meanwhile. It is
// made whole before it is sent, so that no client's pace holds up another.
type pages struct {
	render func() (zipped pieces, err error)

	making singleflight.Group
	mu     sync.Mutex
	// inUse are those that are being sent, oldest first.
	inUse []*page
}

// pieces grow without being copied, which would take a large page's memory three times over.
type pieces [][]byte

func (p *pieces) Write(piece []byte) (int, error) {
	*p = append(*p, slices.Clone(piece))
	return len(piece), nil
}

func (p pieces) reader() io.Reader { return new(net.Buffers(slices.Clone(p))) }

type page struct {
	zipped  pieces
	clients map[*http.ResponseController]bool
}

func (ps *pages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	made, err, _ := ps.making.Do("", func() (any, error) {
		zipped, err := ps.render()
		return &page{zipped, map[*http.ResponseController]bool{}}, err
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	p, client := made.(*page), http.NewResponseController(w)
	ps.hold(p, client)
	defer ps.release(p, client)
	p.send(w, r)
}

// send has nobody to tell of a failure to write: the client has gone.
func (p *page) send(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = io.Copy(w, p.zipped.reader())
	} else if text, err := gzip.NewReader(p.zipped.reader()); err == nil {
		_, _ = io.Copy(w, text)
	}
}

// hold cuts off the clients of the oldest page, if there are too many pages.
func (ps *pages) hold(p *page, client *http.ResponseController) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.clients[client] = true; len(p.clients) == 1 {
		ps.inUse = append(ps.inUse, p)
	}
	if len(ps.inUse) > mostPages {
		for slow := range ps.inUse[0].clients {
			_ = slow.SetWriteDeadline(time.Now()) // fails only if the connection has ended
		}
		ps.inUse = slices.Delete(ps.inUse, 0, 1)
	}
}

func (ps *pages) release(p *page, client *http.ResponseController) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if delete(p.clients, client); len(p.clients) == 0 {
		ps.inUse = slices.DeleteFunc(ps.inUse, func(other *page) bool { return other == p })
	}
}
