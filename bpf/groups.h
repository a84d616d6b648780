/* SPDX-License-Identifier: MIT */
/* Meters a packet at its rule and at every group above it.
 *
 * The first pass only looks, so a packet that is refused at one level takes tokens from none. The
 * second charges from the rule upwards, and each charge checks again. If another CPU has taken the
 * last tokens in between, the packet is refused and the levels below stay charged. */
#pragma once

#include "count.h"
#include "level.h"
#include "quick.h"

static __always_inline void count_trouble(struct counters *c, __u32 answer, __u64 length)
{
	if (unlikely(answer & OVERFLOWED))
		count(c, COUNT_OVERFLOW, length);
	if (unlikely(answer & CONTENDED))
		count(c, COUNT_CONTENDED, length);
}

__noinline __s32 count_in_group(__u32 address, __u32 answer, __u64 length)
{
	struct counters *c = counters_at(address);

	if (!c)
		return 0;
	count(c, (answer & COLOR_MASK) == RED ? COUNT_EXCEED : COUNT_CONFORM, length);
	if (answer & MUST_DROP)
		count(c, COUNT_DROPPED, length);
	count_trouble(c, answer, length);
	return 0;
}

__noinline __s32 try_level_quickly(const struct rule *r, const struct packet *p, __u32 request)
{
	if (!r || !p)
		return UNDECIDED;
	struct attempt a = { r, p, .is_priced = true, .only_looks = request & ONLY_LOOK };
	enum route route = r->route % ROUTE_UNDER_GROUP;
	__u32 answer = route == ROUTE_UNMETERED ? GREEN : try_quickly(&a, route);

	return answer == RED && request & IS_ASSURED ? UNDECIDED : answer;
}

static __always_inline __u32 step(const struct rule *r, struct packet *p, __u32 index,
				  __u32 request)
{
	__u32 answer = UNDECIDED;

	if (r->route % ROUTE_UNDER_GROUP != ROUTE_GENERAL)
		answer = try_level_quickly(r, p, request);
	return answer == UNDECIDED ? visit(p, index, request) : answer;
}

/* Takes the rule's own answer through its groups. drops tells whether its worst outcome does. */
static __always_inline __u32 climb(struct packet *p, __u32 index, __u32 request, __u32 own,
				   bool drops)
{
	if (own & WITHIN_GUARANTEE)
		request |= IS_ASSURED;

#pragma nounroll
	for (__u32 level = 0; level < MAX_GROUP_LEVELS; level++) {
		const struct rule *group = rule_at(index);

		if (!group)
			return RED;
		__u32 answer = step(group, p, index, request);
		bool refused = (answer & COLOR_MASK) == RED;

		if (refused && drops)
			answer |= MUST_DROP;
		if (!(request & LEAVE_NO_TRACE) && (refused || !(request & ONLY_LOOK)))
			count_in_group(group->counters, answer, p->field[FIELD_LENGTH]);
		if (refused)
			return RED | (own & OVERFLOWED) | (answer & (MUST_DROP | CONTENDED));
		if (!(group->flags & RULE_HAS_PARENT))
			break;
		if (answer & WITHIN_GUARANTEE)
			request |= IS_ASSURED;
		index = group->parent;
	}
	return own;
}

static __always_inline __u32 meter_with_groups(const struct rule *r, struct packet *p, bool drops)
{
	bool observes = r->flags & RULE_OBSERVES;
	__u32 answer = step(r, p, p->rule, ONLY_LOOK);

	if ((answer & COLOR_MASK) != RED)
		answer = climb(p, r->parent, ONLY_LOOK | (observes ? LEAVE_NO_TRACE : 0), answer,
			       drops);
	if ((answer & COLOR_MASK) != RED)
		answer = step(r, p, p->rule, 0);
	if ((answer & COLOR_MASK) != RED && !observes)
		answer = climb(p, r->parent, 0, answer, drops);
	return answer;
}
