/* SPDX-License-Identifier: MIT */
/* Meters a packet at its rule and at every group above it.
 *
 * It first only looks at the groups, so a packet that one refuses takes tokens from no level. Then
 * it charges from the rule upwards, and each charge checks again. If another CPU has taken a
 * group's last tokens in between, the packet is refused and the levels below stay charged. */
#pragma once

#include "packet/count.h"
#include "fair/fair.h"
#include "meter/routes.h"
#include "meter/retry.h"

static __always_inline __u32 meter_rule(const struct rule *r, struct packet *p, __u32 request)
{
	if (shares_out(r, request) && is_over_share(r, p, false))
		return RED;
	__u32 answer = try_rule_quickly(r, p, request);

	if (unlikely(is_undecided(answer)))
		answer = try_until_decided(p, p->rule, request | (answer & COLLIDED));
	if (shares_out(r, request))
		answer = take_share(r, p, request, answer);
	return answer;
}

__noinline __s32 try_any_group(const struct rule *group, struct packet *p, __u32 request)
{
	return group && p ? try_group_quickly(group, p, request) : UNDECIDED;
}

/* The verifier follows what is inlined once for each level. So only the commonest groups are: one
 * with a flow key right above the rule, and those without in the first three levels. */
static __always_inline __u32 try_group_at(const struct rule *group, struct packet *p, __u32 request,
					  __u32 level)
{
	if (likely(level < 3) && takes(PLACEHOLDER_GROUP_ROUTES, group, ROUTE_LEASED))
		return try_lease(group, p, request);
	if (likely(level == 0) && takes(PLACEHOLDER_GROUP_ROUTES, group, ROUTE_ONE_WORD))
		return try_with_key(group, p, (struct shape){ 1, 1 }, request, ROUTE_ONE_WORD);
	return try_any_group(group, p, request);
}

static __always_inline __u32 meter_group(const struct rule *group, struct packet *p, __u32 index,
					 __u32 request, __u32 level)
{
	/* By the time of the charge, the look has asked already. */
	if (shares_out(group, request) && is_over_share(group, p, !(request & ONLY_LOOK)))
		return RED;
	__u32 answer = try_group_at(group, p, request, level);

	if (unlikely(is_undecided(answer)))
		answer = try_until_decided(p, index, request | (answer & COLLIDED));
	if (shares_out(group, request))
		answer = take_share(group, p, request, answer);
	if (uses(USES_FAIR_CHILDREN))
		p->child = index;
	return answer;
}

/* Returns false if a group refuses the packet, and then notes which. */
static __always_inline bool climb(struct packet *p, __u32 index, __u32 how, bool is_assured)
{
	struct rules *rules = rules_in_force();

	if (uses(USES_FAIR_CHILDREN))
		p->child = p->rule;
	if (unlikely(!rules))
		return true;
#pragma nounroll
	for (__u32 level = 0; level < MAX_GROUP_LEVELS; level++) {
		const struct rule *group = rule_in(rules, index);

		if (unlikely(!group))
			break;
		__u32 request = how | (uses(USES_GUARANTEES) && is_assured ? IS_ASSURED : 0);
		__u32 answer = meter_group(group, p, index, request, level);

		if (unlikely(color_of(answer) == RED)) {
			p->refuser = index;
			p->refusal = answer;
			return false;
		}
		struct counters *c = how & ONLY_LOOK ? NULL : own_counters(group->counters, p);

		if (c) {
			count(c, COUNT_CONFORM, p);
			count_trouble(c, answer, p);
		}
		if (!(group->flags & RULE_HAS_PARENT))
			break;
		if (uses(USES_GUARANTEES) && answer & WITHIN_GUARANTEE)
			is_assured = true;
		index = group->parent;
	}
	return true;
}

static __always_inline __u32 refused_by_group(const struct packet *p, __u32 own)
{
	return RED | BY_GROUP | (own & OVERFLOWED) | (p->refusal & (MUST_DROP | CONTENDED));
}

static __always_inline bool has_parent(const struct rule *r)
{
	return relies_on(USES_GROUPS) && r->flags & RULE_HAS_PARENT;
}

static __always_inline __u32 meter(const struct rule *r, struct packet *p)
{
	__u32 request = 0;

	if (has_parent(r) && !climb(p, r->parent, ONLY_LOOK | LEAVE_NO_TRACE, false)) {
		/* Under a flood on several CPUs, it is not worth asking the rule's own meter. */
		if (p->refusal & DRY && !(r->flags & RULE_HAS_GUARANTEE))
			return refused_by_group(p, 0);
		request = ONLY_LOOK | UNLESS_GUARANTEED;
	}
	__u32 own = meter_rule(r, p, request);

	if (!has_parent(r) || color_of(own) == RED)
		return own;
	bool is_assured = uses(USES_GUARANTEES) && own & WITHIN_GUARANTEE;

	if (likely(!request || is_assured) &&
	    (unlikely(r->flags & RULE_OBSERVES) || climb(p, r->parent, 0, is_assured)))
		return own;
	return refused_by_group(p, own);
}

static __always_inline void count_refusal(struct packet *p, bool is_dropped)
{
	const struct rule *group = rule_at(p->refuser);
	struct counters *c = group ? own_counters(group->counters, p) : NULL;

	if (unlikely(!c))
		return;
	count(c, COUNT_EXCEED, p);
	if (is_dropped)
		count(c, COUNT_DROPPED, p);
	count_trouble(c, p->refusal, p);
	if (unlikely(p->refusal & UNNOTED))
		try_until_decided(p, p->refuser, ONLY_LOOK);
}
