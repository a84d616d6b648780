package follow

import (
	"fmt"
	"net/http"

	"github.com/xdp-policer/policer/loader"
)

// ServeHealth answers 200 while the hook has a policer. A bad file leaves it so:
// the last good policy holds, and no restart would mend the file.
func (f *Follower) ServeHealth(w http.ResponseWriter, _ *http.Request) {
	p, err := loader.Open(f.State().Hook)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer p.Close()
	fmt.Fprintln(w, "ok")
}
