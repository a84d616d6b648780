//go:build guest || goodput

package e2e

import (
	"encoding/json"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// This takes a minute, and needs a machine that is otherwise idle.
func TestGoodputWithOffloadsOn(t *testing.T) {
	bedtest.Need(t, "iperf3", "ip")
	for _, kind := range []string{"veth", "tap"} {
		t.Run(kind, func(t *testing.T) {
			h := newHost(t)
			if kind == "tap" {
				h.joinByTaps(unix.IFF_TAP)
			} else {
				ip(t, h.namespace, fmt.Sprint("link add t0 type veth peer name t0 netns ", h.bed.Outside.Path()))
			}
			in, out := h.addressOverlay("t0")
			for hook, r := range map[string]route{"t0": in[0], "t0:egress": out[0]} {
				for _, megabits := range []float64{10, 100, 1000} {
					t.Run(fmt.Sprint(hook, " ", megabits), func(t *testing.T) {
						if megabits > 100 {
							notWhenShort(t)
						}
						h.ok(fmt.Sprintf("set %s tcp --mode tc --proto tcp --rate %vmbit", hook, megabits))
						defer h.ok("detach " + hook)
						share := r.goodput(t) / (megabits * 1e4)
						t.Logf("goodput is %.1f%% of the rate", share)
						if share < 90 || share > 105 {
							t.Error("want 90% to 105%")
						}
					})
				}
			}
		})
	}
}

// goodput is the bits a second that iperf3 receives, the first burst included.
func (r route) goodput(t *testing.T) float64 {
	t.Helper()
	r.open(t)
	server := command(t, "iperf3 --server --one-off --bind "+r.address.String())
	must(t, r.to.Start(server.Cmd))
	var report struct {
		End struct {
			Received struct {
				Rate float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	eventually(t, "iperf3 has connected", func() bool {
		client := command(t, "iperf3 --json --time 5 --client "+r.address.String())
		must(t, json.Unmarshal([]byte(client.ended(r.from.Run(client.Cmd)).output()), &report))
		return report.End.Received.Rate > 0
	})
	server.ended(server.Wait()).exits(0)
	return report.End.Received.Rate
}
