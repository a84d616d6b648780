/* SPDX-License-Identifier: MIT */
/* Turns the walk's answer into a decision: marks or drops the packet, and counts it. */
#pragma once

#include "meter/anywhere.h"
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

static __always_inline void count_refusal(struct packet *p, bool is_dropped)
{
	const struct rule *group = rule_at(p->refuser);
	struct counters *c = group ? count_answer(group, p, COUNT_EXCEED, p->refusal) : NULL;

	if (c && is_dropped)
		count(c, COUNT_DROPPED, p);
	/* The flow's count is only for show, so it gets one try. */
	if (c && unlikely(p->refusal & UNNOTED))
		meter_anywhere(group, p, ONLY_LOOK);
}

static __always_inline struct decision act(frame_t *frame, const struct rule *r, struct packet *p,
					   __u32 answer)
{
	struct decision d = { .rule = p->rule, .refuser = p->rule, .outcome = answer & YELLOW };

	if (color_of(answer) == RED)
		d.outcome = r->worst_outcome == COUNT_VIOLATE ? COUNT_VIOLATE : COUNT_EXCEED;
	const struct action *a = &r->action[color_of(answer)];
	struct counters *c = count_answer(r, p, d.outcome, answer);

	if (unlikely(!c))
		return d;
	d.drops = a->deeds & DEED_DROP || (answer & MUST_DROP && !(r->flags & RULE_OBSERVES));
	if (uses(USES_MARKS) && a->deeds && !d.drops) {
		enum marking marking = mark(frame, p, a);

		if (marking == MARKED)
			count(c, COUNT_MARKED, p);
		d.drops = marking == MUST_GO;
	}
	/* A shaper's action for red has the mark as well as the drop. */
	if (unlikely(answer & CONGESTED) && frames_wait() &&
	    mark(frame, p, &r->action[RED]) == MARKED)
		count(c, COUNT_MARKED, p);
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
