/* SPDX-License-Identifier: MIT */
/* The walk over a packet's levels: its rule, and every group above it. Policing and shaping share
 * it.
 *
 * The first climb only looks at the groups, so a packet that one refuses takes tokens from no
 * level. Then the rule is charged, and the second climb charges the groups. If another CPU has
 * taken a group's last tokens in between, the packet is refused and the levels below stay charged.
 *
 * A level that leaves the packet undecided stops the walk, and retry.h takes it up there. */
#pragma once

#include "fair/fair.h"
#include "meter/routes.h"

static __always_inline bool has_parent(const struct rule *r)
{
	return relies_on(USES_GROUPS) && r->flags & RULE_HAS_PARENT;
}

static __always_inline __u32 visit(const struct rule *level, struct packet *p, __u32 request,
				   __u32 height)
{
	__u32 answer;

	if (unlikely(request & IS_ANSWERED))
		answer = p->visit.answer;
	else if (shares_out(level, request) && may_be_short(level, p) &&
		 is_over_share(level, p, request))
		return RED;
	else
		answer = take_route(level, p, request, height);
	if (unlikely(answer != GREEN && is_undecided(answer)))
		answer = meter_anywhere(level, p, request | (answer & COLLIDED));
	if (shares_out(level, request) && !was_calm(level, p))
		answer = take_share(level, p, request, answer);
	return answer;
}

/* Visits the groups from p->level upwards. Returns GREEN, or else the answer that stopped it. */
static __always_inline __u32 climb(struct packet *p, __u32 request, bool is_inlined)
{
	if (unlikely(!p))
		return GREEN;
#pragma nounroll
	for (__u32 height = 0; height < MAX_GROUP_LEVELS; height++) {
		/* Else the compiler keeps what it derives from these on the stack. */
		barrier_var(p);
		barrier_var(height);
		const struct rule *group = rule_at(p->level);

		if (unlikely(!group))
			break;
		__u32 answer = visit(group, p, request, is_inlined ? height : INLINED_LEVELS);

		if (unlikely(answer != GREEN)) {
			if (is_undecided(answer))
				return answer;
			if (color_of(answer) == RED) {
				p->refuser = p->level;
				return p->refusal = answer;
			}
			request |= answer & WITHIN_GUARANTEE ? IS_ASSURED : 0;
		}
		if (request & SECOND_CLIMB)
			count_answer(group, p, answer & YELLOW, answer);
		if (!(group->flags & RULE_HAS_PARENT))
			break;
		request &= ~IS_ANSWERED;
		if (uses(USES_FAIR_CHILDREN))
			p->child = p->level;
		p->level = group->parent;
	}
	return GREEN;
}

/* The compiler knows the request in the two usual climbs, which spares them a third of their work.
 */
__noinline __s32 look_at_groups(struct packet *p)
{
	return climb(p, FIRST_CLIMB | ONLY_LOOK, true);
}

__noinline __s32 charge_groups(struct packet *p)
{
	return climb(p, SECOND_CLIMB, true);
}

__noinline __s32 climb_groups(struct packet *p, __u32 request)
{
	return climb(p, request, false);
}

static __always_inline __u32 climb_from(const struct rule *r, struct packet *p, __u32 request)
{
	if (!(request & IS_ANSWERED)) {
		p->level = r->parent;
		if (uses(USES_FAIR_CHILDREN))
			p->child = p->rule;
	}
	if (unlikely(request & (IS_ANSWERED | IS_ASSURED)))
		return climb_groups(p, request);
	return request & FIRST_CLIMB ? look_at_groups(p) : charge_groups(p);
}

static __always_inline __u32 refused_by_group(const struct packet *p, __u32 own)
{
	return RED | BY_GROUP | (own & OVERFLOWED) | (p->refusal & (MUST_DROP | CONTENDED));
}

/* A walk starts with the request FIRST_CLIMB | ONLY_LOOK, or else where an earlier one stopped. */
static __always_inline __u32 walk(const struct rule *r, struct packet *p, __u32 request,
				  bool is_inlined)
{
	__u32 height = is_inlined ? 0 : INLINED_LEVELS;

	if (likely(!has_parent(r)))
		return visit(r, p, request & IS_ANSWERED, height);
	if (request & FIRST_CLIMB) {
		__u32 above = climb_from(r, p, request);

		request = 0;
		if (unlikely(above != GREEN)) {
			if (is_undecided(above))
				return above;
			/* Under a flood on several CPUs, it is not worth asking the rule's own
			 * meter. */
			if (above & DRY && !(r->flags & RULE_HAS_GUARANTEE))
				return refused_by_group(p, 0);
			request = ONLY_LOOK | UNLESS_GUARANTEED;
		}
	}
	if (!(request & SECOND_CLIMB)) {
		__u32 own = visit(r, p, request, height);

		/* Red and undecided both have this bit. */
		if (own & RED)
			return own;
		if (only_looks(request, own))
			return refused_by_group(p, own);
		if (unlikely(r->flags & RULE_OBSERVES))
			return own;
		p->own_answer = own;
		request = SECOND_CLIMB | (own & WITHIN_GUARANTEE ? IS_ASSURED : 0);
	}
	__u32 above = climb_from(r, p, request);

	if (likely(above == GREEN))
		return p->own_answer;
	return is_undecided(above) ? above : refused_by_group(p, p->own_answer);
}
