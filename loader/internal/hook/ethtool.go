package hook

import "github.com/safchain/ethtool"

// features is empty for a driver that cannot list them, which has no offload to warn of.
func (d *Device) features() map[string]bool {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return nil
	}
	defer tool.Close()
	features, _ := tool.Features(d.Name)
	return features
}

// StripsVLANTags tells that the device takes 802.1Q tags off before XDP sees them.
func (d *Device) StripsVLANTags() bool { return d.features()["rx-vlan-hw-parse"] }

// ChainsSegments tells that the device merges the packets that it receives by chaining them,
// each with its own IP header. A program can reach only the first of those.
func (d *Device) ChainsSegments() bool {
	features := d.features()
	return features["rx-gro"] && features["rx-gro-list"]
}

// Qdiscs is how many qdiscs the device is best given, so that they also serve the transmit
// queues that it takes into use later. One at the root serves all, under one lock.
func (d *Device) Qdiscs() int {
	// A tap has 256 queues, of which a guest enables some as it boots.
	if d.Kind == "tuntap" {
		return 1
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return d.txQueues
	}
	defer tool.Close()
	switch c, err := tool.GetChannels(d.Name); {
	case err != nil:
		return d.txQueues
	case c.TxCount+c.CombinedCount <= 1:
		// A veth has a queue for each possible CPU, and uses one.
		return 1
	default:
		return min(d.txQueues, int(c.MaxTx+c.MaxCombined))
	}
}
