package follow

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/xdp-policer/policer/loader"
)

// ServeHealth answers 200 while every hook has a policer. A bad file leaves it so:
// the last good policy holds, and no restart would mend the file.
func (f *Follower) ServeHealth(w http.ResponseWriter, _ *http.Request) {
	if _, err, _ := f.health.Do("", func() (any, error) { return nil, f.checkHealth() }); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (f *Follower) checkHealth() error {
	for _, s := range f.States() {
		if s.Vacant {
			continue
		}
		if err := checkAttached(s.Hook); err != nil && (!s.mayGo || !errors.Is(err, loader.ErrNoDevice)) {
			return err
		}
	}
	return nil
}

// checkAttached looks for a rule that no policy can have, and so reads none.
func checkAttached(hook string) error {
	p, err := loader.OpenRule(hook, " ")
	switch {
	case errors.Is(err, loader.ErrNoRule):
		return nil
	case err != nil:
		return err
	}
	return p.Close()
}
