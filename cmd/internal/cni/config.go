package cni

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/xdp-policer/policer/policy"
)

// bandwidth has the bandwidth plugin's keys. Rates are in bits a second and bursts
// in bits, and directions are the container's: ingress is what it downloads.
type bandwidth struct {
	IngressRate     uint64   `json:"ingressRate"`
	IngressBurst    uint64   `json:"ingressBurst"`
	EgressRate      uint64   `json:"egressRate"`
	EgressBurst     uint64   `json:"egressBurst"`
	ShapedSubnets   []string `json:"shapedSubnets"`
	UnshapedSubnets []string `json:"unshapedSubnets"`
}

type config struct {
	types.PluginConf
	bandwidth
	RuntimeConfig struct {
		Bandwidth bandwidth `json:"bandwidth"`
	} `json:"runtimeConfig"`
	Policy json.RawMessage `json:"policy"`
}

// readConfig returns the limits that a configuration asks for, if any.
func readConfig(text []byte) (*types.PluginConf, []limit, error) {
	var c config
	if err := json.Unmarshal(text, &c); err != nil {
		return nil, nil, types.NewError(types.ErrDecodingFailure, "the configuration cannot be read: "+err.Error(), "")
	}
	limits, err := c.limits()
	if err = cmp.Or(checkKeys(text), err); err != nil {
		return nil, nil, types.NewError(types.ErrInvalidNetworkConfig, err.Error(), "")
	}
	return &c.PluginConf, limits, nil
}

var ownKeys = []string{"ingressRate", "ingressBurst", "egressRate", "egressBurst", "shapedSubnets", "unshapedSubnets", "policy"}

// checkKeys looks only for misspellings, which would mean no limit: runtimes add keys of their own.
func checkKeys(text []byte) error {
	const typos = 2
	var given map[string]json.RawMessage
	_ = json.Unmarshal(text, &given) // it has been read once
	for key := range given {
		distance := func(known string) int {
			return levenshtein.ComputeDistance(strings.ToLower(key), strings.ToLower(known))
		}
		nearest := slices.MinFunc(ownKeys, func(a, b string) int { return distance(a) - distance(b) })
		if d := distance(nearest); d > 0 && d <= typos {
			return fmt.Errorf("unknown key %q: the nearest known key is %s", key, nearest)
		}
	}
	return nil
}

func (c *config) limits() ([]limit, error) {
	// As in the bandwidth plugin, a limit that the network sets is not the container's to change.
	rates, subnets := c.bandwidth, c.bandwidth
	if c.IngressRate|c.IngressBurst|c.EgressRate|c.EgressBurst == 0 {
		rates = c.RuntimeConfig.Bandwidth
		if len(c.ShapedSubnets)+len(c.UnshapedSubnets) == 0 {
			subnets = rates
		}
	}
	if len(subnets.ShapedSubnets) > 0 && len(subnets.UnshapedSubnets) > 0 {
		return nil, errors.New("shapedSubnets cannot go with unshapedSubnets: keep one")
	}
	var limits []limit
	for _, l := range []limit{
		{side: upload, rate: rates.EgressRate, burst: rates.EgressBurst},
		{side: download, rate: rates.IngressRate, burst: rates.IngressBurst},
	} {
		if isUnset(l.burst) {
			l.burst = 0
		}
		if l.rate == 0 && l.burst > 0 {
			return nil, fmt.Errorf("%[1]sBurst is given without %[1]sRate", l.key)
		}
		l.only, l.except = subnets.ShapedSubnets, subnets.UnshapedSubnets
		var err error
		if l.own, err = c.ownPolicy(l.side); err != nil {
			return nil, err
		}
		if len(l.own.Rules) > 0 && len(l.only)+len(l.except) > 0 {
			return nil, errors.New("policy cannot go with shapedSubnets or unshapedSubnets: its rules put all that they match under the limit")
		}
		if l.rate == 0 && len(l.own.Rules) == 0 {
			continue
		}
		if err := l.build(); err != nil {
			return nil, fmt.Errorf("the container's %s: %w", l.key, err)
		}
		limits = append(limits, l)
	}
	return limits, nil
}

// isUnset knows what runtimes pass for a pod, whose annotations have no burst: the
// largest number that their type holds, of bits or of bytes, or one close to it.
func isUnset(burst uint64) bool {
	const near = 16
	return slices.ContainsFunc([]uint64{1 << 31, 1 << 32, 1 << 35}, func(most uint64) bool { return burst <= most && burst >= most-near })
}

// ownPolicy reads the policy key, which is one policy for both sides or one under the key of each.
func (c *config) ownPolicy(s side) (*policy.Policy, error) {
	text, name := c.Policy, "policy"
	var sides map[string]json.RawMessage
	if text != nil && json.Unmarshal(text, &sides) != nil {
		return nil, errors.New(`policy must be an object, such as {"egress": {"rules": [{"name": "packets", "rate": "10kpps"}]}}`)
	}
	if sides[upload.key] != nil || sides[download.key] != nil {
		for key := range sides {
			if key != upload.key && key != download.key {
				return nil, fmt.Errorf("policy has %q beside ingress or egress: move it under one of them", key)
			}
		}
		text, name = sides[s.key], "policy."+s.key
	}
	if len(sides) == 0 || text == nil {
		return &policy.Policy{}, nil
	}
	p, err := policy.Parse(name, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	// A plugin is not told where its configuration lies.
	return p, p.ReadLists("/")
}
