package policy

import (
	"strings"
	"testing"
)

func TestDeviceTakesOnlyPlainNames(t *testing.T) {
	for _, text := range []string{"eth*", "eth0:egress", ":3", "a-name-of-16-bytes", "eth0 eth1;", "!eth0"} {
		if err := new(Rule).Set("device", text); err == nil {
			t.Errorf("device %s was accepted", text)
		}
	}
	built := &Policy{Rules: []Rule{{Name: "r", Match: Match{Device: []string{":3"}}}}}
	if err := built.Validate(); err == nil || !strings.Contains(err.Error(), "not a device's name") {
		t.Errorf("Validate returned %v", err)
	}
}
