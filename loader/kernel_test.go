package loader_test

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

var kernelAccess = sync.OnceValue(func() error {
	s, err := loader.NewSimulator(&policy.Policy{}, 0)
	if err != nil {
		return err
	}
	return s.Close()
})

func needKernel(t testing.TB) {
	t.Helper()
	err := kernelAccess()
	if errors.Is(err, os.ErrPermission) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	must(t, err)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%+v", err)
	}
}

func newSimulator(t testing.TB, p *policy.Policy, maxFlows uint32) *loader.Simulator {
	t.Helper()
	needKernel(t)
	s, err := loader.NewSimulator(p, maxFlows)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func policyOf(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy", strings.NewReader(text))
	must(t, err)
	return p
}
