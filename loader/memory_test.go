package loader_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func copies(t *testing.T, count int, keys string) *policy.Policy {
	p := policyOf(t, oneRule(keys))
	for i := 1; i < count; i++ {
		p.Rules = append(p.Rules, p.Rules[0])
		p.Rules[i].Name = fmt.Sprint("copy", i)
	}
	return p
}

func TestMemoryIsWhatTheKernelTakes(t *testing.T) {
	enterNamespace(t)
	p := copies(t, 12, "per: src, rate: 1pps")
	foreseen, err := loader.Memory(p, 0)
	must(t, err)
	_, err = loader.Apply(device, p, loader.Options{})
	must(t, err)
	// The program and its classifier are left out.
	if taken := open(t).Memory; taken < foreseen || taken > foreseen+256<<10 {
		t.Errorf("%d bytes were foreseen, and %d taken", foreseen, taken)
	}
	if _, err := loader.Memory(copies(t, 1000, "per: src, rate: 1pps"), 0); err == nil || !strings.Contains(err.Error(), "lower max-flows") {
		t.Errorf("1,000 flow tables, which take just over 4 GiB, gave %v", err)
	}
}

func TestAdviceOnALargeHostWorks(t *testing.T) {
	loader.PlayCPUs(t, 192)
	p := copies(t, 200_000, "rate: 1pps")
	_, err := loader.Memory(p, 0)
	advice := regexp.MustCompile(`192 CPUs.* keep to ([0-9,]+) rules`).FindStringSubmatch(fmt.Sprint(err))
	if advice == nil {
		t.Fatalf("got %v", err)
	}
	count, _ := strconv.Atoi(strings.ReplaceAll(advice[1], ",", ""))
	p.Rules = p.Rules[:count]
	if bytes, err := loader.Memory(p, 0); err != nil || bytes < 3<<30 {
		t.Errorf("%d rules take %d bytes (error %v)", count, bytes, err)
	}
}
