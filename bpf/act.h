/* SPDX-License-Identifier: MIT */
/* The ways out of the program. Each counts the packet. */
#pragma once

#include "groups.h"
#include "mark.h"
#include "probe.h"

static __always_inline enum xdp_action without_rule(struct xdp_md *frame, const struct packet *p,
						    __u32 result)
{
	struct counters *c = counters_at(0);
	bool malformed = result == RESULT_MALFORMED;

	if (c)
		count(c, malformed ? COUNT_MALFORMED : COUNT_UNMATCHED, p->field[FIELD_LENGTH]);
	report(frame, result, 0);
	return malformed && uses(USES_MALFORMED_DROP) ? XDP_DROP : XDP_PASS;
}

static __always_inline enum xdp_action act(struct xdp_md *frame, const struct rule *r,
					   const struct packet *p, enum counter_index outcome,
					   __u32 answer)
{
	const struct action *a = &r->action[outcome];
	struct counters *c = counters_at(r->counters);
	__u64 length = p->field[FIELD_LENGTH];

	report(frame, p->rule, outcome);
	if (unlikely(!c))
		return XDP_PASS;
	count(c, outcome, length);
	count_trouble(c, answer, length);
	bool must_drop = answer & MUST_DROP && !(r->flags & RULE_OBSERVES);

	if (!a->deeds && !must_drop)
		return XDP_PASS;
	if (uses(USES_MARKS) && !(a->deeds & DEED_DROP) && !must_drop) {
		enum fate fate = mark(frame, p, a);

		if (fate == MARKED)
			count(c, COUNT_MARKED, length);
		if (fate != DROPPED)
			return XDP_PASS;
	}
	count(c, COUNT_DROPPED, length);
	return XDP_DROP;
}
