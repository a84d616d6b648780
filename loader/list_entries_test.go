package loader_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func TestBadEntriesAreRefusedBeforeTheDeviceIsLookedUp(t *testing.T) {
	good := loader.ListEntry{Prefix: netip.MustParsePrefix("192.0.2.0/24")}
	for want, bad := range map[string]loader.ListEntry{
		"lists: a prefix is not valid":      {},
		"lists: 192.0.2.1/24 has bits set":  {Prefix: netip.MustParsePrefix("192.0.2.1/24")},
		"no IPv4 packet matches: write 192": {Prefix: netip.MustParsePrefix("::ffff:192.0.2.1/128")},
		"-1s, is negative":                  {Prefix: good.Prefix, ExpiresIn: -time.Second},
	} {
		entries := []loader.ListEntry{good, bad}
		refusals := []error{loader.AddEntries("", "a", entries, false), loader.LoadEntries("", "a", entries)}
		if bad.ExpiresIn == 0 {
			_, err := loader.RemoveFromList("", "a", []netip.Prefix{good.Prefix, bad.Prefix})
			refusals = append(refusals, err)
		}
		for _, err := range refusals {
			if !errors.As(err, new(*policy.Error)) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a policy's error with %q", err, want)
			}
		}
	}
}
