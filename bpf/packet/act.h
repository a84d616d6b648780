/* SPDX-License-Identifier: MIT */
/* Turns the meters' answer into a decision: marks or drops the packet, and counts it. */
#pragma once

#include "meter/walk.h"
#include "packet/mark.h"

struct decision {
	/* A rule's index, or a RESULT_. */
	__u32 rule;
	/* The index of the rule or group that refused the packet, if it has the worst outcome. */
	__u32 refuser;
	enum counter_index outcome;
	bool drops;
	/* When a hook that can hold packets is to send this one, or 0 for now. */
	__u64 depart_at;
};

static __always_inline struct decision without_rule(const struct packet *p, __u32 result)
{
	struct counters *c = own_counters(0, p);
	bool is_malformed = result == RESULT_MALFORMED;

	if (c)
		count(c, is_malformed ? COUNT_MALFORMED : COUNT_UNMATCHED, p);
	return (struct decision){ .rule = result,
				  .drops = is_malformed && uses(USES_MALFORMED_DROP) };
}

static __always_inline struct decision act(frame_t *frame, const struct rule *r, struct packet *p,
					   enum counter_index outcome, __u32 answer)
{
	struct decision d = { .rule = p->rule, .refuser = p->rule, .outcome = outcome };
	const struct action *a = &r->action[outcome];
	struct counters *c = own_counters(r->counters, p);

	if (unlikely(!c))
		return d;
	count(c, outcome, p);
	count_trouble(c, answer, p);
	d.drops = a->deeds & DEED_DROP || (answer & MUST_DROP && !(r->flags & RULE_OBSERVES));
	if (uses(USES_MARKS) && a->deeds && !d.drops) {
		enum fate fate = mark(frame, p, a);

		if (fate == MARKED)
			count(c, COUNT_MARKED, p);
		d.drops = fate == DROPPED;
	}
	if (d.drops)
		count(c, COUNT_DROPPED, p);
	if (uses(USES_GROUPS) && answer & BY_GROUP) {
		d.refuser = p->refuser;
		count(c, COUNT_BY_GROUP, p);
		if (!(r->flags & RULE_OBSERVES))
			count_refusal(p, d.drops);
	}
	return d;
}

static __always_inline enum counter_index outcome_of(const struct rule *r, __u32 answer)
{
	if (color_of(answer) != RED)
		return answer & YELLOW;
	return r->worst_outcome == COUNT_VIOLATE ? COUNT_VIOLATE : COUNT_EXCEED;
}
