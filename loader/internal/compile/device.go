package compile

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// Devices has the index of each of a policer's devices, by name.
type Devices map[string]int

// Sum changes when a name comes to mean another device.
func (d Devices) Sum() uint32 { return crc32.ChecksumIEEE(fmt.Append(nil, map[string]int(d))) }

// rulesToClassify have an index in place of each device's name. No packet has the 0 of an unknown one.
func (p *Plan) rulesToClassify() []policy.Rule {
	if abi.CFeature(p.Usage.Features)&abi.CFeatureUSES_DEVICES == 0 {
		return p.Record.Policy.Rules
	}
	rules := slices.Clone(p.Record.Policy.Rules)
	for i := range rules {
		m := &rules[i].Match
		m.Device = slices.Clone(m.Device)
		for j, name := range m.Device {
			m.Device[j] = packets.DeviceAt(p.devices[name])
		}
	}
	return rules
}
