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
				   bool is_inlined)
{
	__u32 answer;

	if (unlikely(request & IS_ANSWERED))
		answer = p->visit.answer;
	else if (shares_out(level, request) && is_over_share(level, p, request))
		return RED;
	else
		answer = take_route(level, p, request, is_inlined);
	if (unlikely(is_undecided(answer)))
		answer = meter_anywhere(level, p, request | (answer & COLLIDED));
	return shares_out(level, request) ? (__u32)take_share(level, p, request, answer) : answer;
}

/* Visits the groups from p->level upwards. Returns GREEN, or else the answer that stopped it. */
__noinline __s32 climb(struct packet *p, __u32 request)
{
	if (unlikely(!p))
		return GREEN;
#pragma nounroll
	for (__u32 height = 0; height < MAX_GROUP_LEVELS; height++) {
		/* Else the compiler keeps what it derives from these on the stack. */
		barrier_var(p);
		barrier_var(request);
		const struct rule *group = rule_at(p->level);

		if (unlikely(!group))
			break;
		__u32 answer = visit(group, p, request, height < 3);

		if (unlikely(is_undecided(answer)))
			return answer;
		if (unlikely(color_of(answer) == RED)) {
			p->refuser = p->level;
			return p->refusal = answer;
		}
		if (request & SECOND_CLIMB)
			count_answer(group, p, answer & YELLOW, answer);
		if (!(group->flags & RULE_HAS_PARENT))
			break;
		request &= ~IS_ANSWERED;
		if (uses(USES_GUARANTEES))
			request |= answer & WITHIN_GUARANTEE ? IS_ASSURED : 0;
		p->child = p->level;
		p->level = group->parent;
	}
	return GREEN;
}

static __always_inline __u32 climb_from(const struct rule *r, struct packet *p, __u32 request)
{
	if (!(request & IS_ANSWERED)) {
		p->child = p->rule;
		p->level = r->parent;
	}
	return climb(p, request);
}

static __always_inline __u32 refused_by_group(const struct packet *p, __u32 own)
{
	return RED | BY_GROUP | (own & OVERFLOWED) | (p->refusal & (MUST_DROP | CONTENDED));
}

/* A walk starts with the request FIRST_CLIMB | ONLY_LOOK, or else where an earlier one stopped. */
static __always_inline __u32 walk(const struct rule *r, struct packet *p, __u32 request,
				  bool is_inlined)
{
	if (request & FIRST_CLIMB) {
		__u32 above = has_parent(r) ? climb_from(r, p, request) : GREEN;

		if (unlikely(is_undecided(above)))
			return above;
		/* Under a flood on several CPUs, it is not worth asking the rule's own meter. */
		if (above & DRY && !(r->flags & RULE_HAS_GUARANTEE))
			return refused_by_group(p, 0);
		request = above == GREEN ? 0 : ONLY_LOOK | UNLESS_GUARANTEED;
	}
	if (!(request & SECOND_CLIMB)) {
		p->level = p->rule;
		__u32 own = visit(r, p, request, is_inlined);

		if (!has_parent(r) || color_of(own) == RED || unlikely(is_undecided(own)))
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
