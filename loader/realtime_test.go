package loader

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"testing"
	"testing/fstest"
)

func TestRealTimeKernelsThatInterruptPacketsAreKnown(t *testing.T) {
	const (
		realTime = "#1 SMP PREEMPT_RT Debian 6.18.5-1 (2026-01-16)"
		locked   = "CONFIG_PREEMPT_RT=y\nCONFIG_PREEMPT_RT_NEEDS_BH_LOCK=y\n"
		unlocked = "CONFIG_PREEMPT_RT=y\n# CONFIG_PREEMPT_RT_NEEDS_BH_LOCK is not set\n"
	)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := io.WriteString(w, locked); errors.Join(err, w.Close()) != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		release, version, path, config string
		want                           bool
	}{
		{"6.18.5-amd64", "#1 SMP PREEMPT_DYNAMIC Debian", "other", "", false},
		{"6.12.9-rt-amd64", realTime, "other", "", false},
		{"6.18.5-rt-amd64", realTime, "boot/config-6.18.5-rt-amd64", unlocked, true},
		{"6.18.5-rt-amd64", realTime, "boot/config-6.18.5-rt-amd64", locked, false},
		{"7.0.1-rt2", realTime, "boot/config-6.18.5-rt-amd64", locked, true},
		{"7.0.1-rt2", realTime, "proc/config.gz", packed.String(), false},
	} {
		if got := preemptsPackets(c.release, c.version, fstest.MapFS{c.path: {Data: []byte(c.config)}}); got != c.want {
			t.Errorf("%s %s with %s: got %t", c.release, c.version, c.path, got)
		}
	}
}
