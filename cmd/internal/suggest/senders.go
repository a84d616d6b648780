package suggest

import (
	"unique"

	"github.com/xdp-policer/policer/policy/model"
)

// senders finds the flows that sent most of a busy spell, by the Misra-Gries
// method. It is a plain value, cheap enough to copy for every packet and rate.
// A count is never too high, and any flow with over a fifth of the total is kept.
type senders struct {
	slots [4]sender
	total uint64
	// inexact is set once there have been more flows than slots.
	inexact bool
}

type sender struct {
	flow   unique.Handle[model.Flow]
	tokens uint64
}

func (s *senders) add(flow unique.Handle[model.Flow], tokens uint64) {
	s.total += tokens
	least := &s.slots[0]
	for i := range s.slots {
		slot := &s.slots[i]
		if slot.flow == flow {
			slot.tokens += tokens
			return
		}
		if slot.tokens < least.tokens {
			least = slot
		}
	}
	cancelled := min(tokens, least.tokens)
	s.inexact = s.inexact || cancelled > 0
	for i := range s.slots {
		s.slots[i].tokens -= cancelled
	}
	if tokens > cancelled {
		*least = sender{flow, tokens - cancelled}
	}
}
