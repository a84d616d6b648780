package follow

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func TestHealthReadsNoRule(t *testing.T) {
	const rules = 10_000
	p := &policy.Policy{}
	for i := range rules {
		p.Rules = append(p.Rules, policy.Rule{Name: fmt.Sprint("r", i)})
	}
	must(t, bedtest.New(t).Inside.Do(func() error {
		_, err := loader.Apply(testbed.Device, p, loader.Options{Mode: loader.TC})
		if err != nil {
			return err
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err = checkAttached(testbed.Device)
		runtime.ReadMemStats(&after)
		if bytes := after.TotalAlloc - before.TotalAlloc; bytes > 100*rules {
			t.Errorf("a check of %d rules allocates %d bytes", rules, bytes)
		}
		return err
	}))
}
