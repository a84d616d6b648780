package placement

import (
	"fmt"

	"github.com/xdp-policer/policer/loader"
)

// Unshaped says what keeps a device from holding the packets that its policy delays.
func Unshaped(d loader.Device) []string {
	switch s := d.Shaping; {
	case s.Lacks != "":
		return []string{fmt.Sprintf("not shaping: %s, so delayed packets leave at once; 'policer attach %s' installs fq in place of a default qdisc", s.Lacks, d.Hook())}
	case s.Tight != "":
		return []string{s.Tight}
	}
	return nil
}
