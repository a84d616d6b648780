package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/outfile"
	"github.com/xdp-policer/policer/loader"
)

const saveInterval = 5 * time.Minute

// statePath goes by DEV as it was given, or for a pattern by the device's name.
func (k *keeper) statePath(d device) string {
	if k.pair.kind != byPattern {
		d.name = k.pair.name
	}
	return filepath.Join(k.follower.StateFolder, k.pair.hookOn(d.name)+".state")
}

// restore gives a device its saved state, once it has a policer. A failure only gets told.
func (k *keeper) restore(d device) {
	f, hook := k.follower, k.pair.hookOn(d.name)
	if f.StateFolder == "" || k.restored == d || d.missing != "" || checkAttached(hook) != nil {
		return
	}
	// A policer that gains or loses a device, or whose device is renamed, has its state already.
	isKnown := k.restored != device{} && k.pair.kind != byRoute
	if k.restored = d; isKnown {
		return
	}
	file, err := os.Open(k.statePath(d))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var restored *loader.Restored
	if err == nil {
		defer file.Close()
		restored, err = loader.Restore(hook, file)
	}
	f.telling.Lock()
	defer f.telling.Unlock()
	if err != nil {
		f.StateFailed(fmt.Errorf("%s was not restored: %w", k.statePath(d), err))
	} else {
		f.Restored(hook, restored)
	}
}

// save keeps to the device that has had its state, since any other would put an empty one in its place.
func (k *keeper) save() {
	f, d := k.follower, k.restored
	if d == (device{}) {
		return
	}
	if now := findDevice(d.name); now.index != d.index || now.indexes != d.indexes {
		return
	}
	_ = f.edits.Acquire(context.Background(), 1) // fails only with its context
	defer f.edits.Release(1)
	err := os.MkdirAll(f.StateFolder, 0o700)
	if err == nil {
		err = outfile.WritePrivate(k.statePath(d), func(w io.Writer) error { return loader.Save(k.pair.hookOn(d.name), w) })
	}
	if err != nil && !errors.Is(err, loader.ErrNoDevice) {
		f.telling.Lock()
		defer f.telling.Unlock()
		f.StateFailed(fmt.Errorf("%s was not saved: %w", k.statePath(d), err))
	}
}
