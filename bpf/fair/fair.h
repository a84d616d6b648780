/* SPDX-License-Identifier: MIT */
/* Fair shares: whom a shared bucket refuses once it runs low.
 *
 * Each share halves with every step down in the bucket's own level, which therefore settles where
 * the shares add up to the rate. There is no controller and no sweeper. Only packets that pass are
 * charged, so a flood can pollute nothing, and a refusal writes nothing. The state takes no lock:
 * a lost update only blurs a share, and the bucket still has the last word. */
#pragma once

#include "fair/children.h"
#include "fair/senders.h"
#include "meter/anywhere.h"

static __always_inline __u64 own_drain(const struct rule *r, const struct packet *p)
{
	const struct limit *l = &r->limit[BUCKET_COMMITTED];
	const struct set *set = heap_at(r->sets);

	/* A packet has to reach the bucket for it to take on an edit. */
	if (unlikely(!set || (set->edit & ~SET_OWES) != r->edit))
		return 0;
	__u64 now = set->clock > p->now ? set->clock : p->now;
	__u64 debt = debt_of((const struct bucket *)(set + 1), l, now), depth = l->burst * l->den;

	if (debt >= depth)
		return DRAIN_EMPTY;
	return depth >> 32 ? debt / (depth / DRAIN_EMPTY) : debt * DRAIN_EMPTY / depth;
}

/* Notes the level's drain for take_share, and returns whether the packet is over its share. */
__noinline __s32 is_over_share(const struct rule *r, struct packet *p, bool only_notes)
{
	if (!r || !p)
		return false;
	__u64 drain = own_drain(r, p);

	/* A level that a fair parent holds back never runs low itself. */
	if (relies_on(USES_FAIR_CHILDREN) && r->fair.due)
		drain = at_most(at_least(drain, pressure_on(r, p->now)), DRAIN_EMPTY);
	p->drain = drain;
	if (drain <= DRAIN_CALM || only_notes)
		return false;
	if (relies_on(USES_FAIR_CHILDREN) && r->flags & RULE_FAIR_TO_CHILDREN)
		return child_is_over(p);
	return relies_on(USES_FAIR_SENDERS) && sender_is_over(r, p);
}

/* Follows the bucket's answer to a request, and returns it, which saves the caller stack. */
__noinline __s32 take_share(const struct rule *r, const struct packet *p, __u32 request,
			    __u32 answer)
{
	if (!r || !p || color_of(answer) == RED || only_looks(request, answer))
		return answer;
	if (relies_on(USES_FAIR_CHILDREN) && r->flags & RULE_FAIR_TO_CHILDREN)
		charge_child(r, p);
	else if (relies_on(USES_FAIR_SENDERS))
		charge_sender(r, p);
	return answer;
}

/* A guarantee comes before any share, and counts against none. */
static __always_inline bool shares_out(const struct rule *r, __u32 request)
{
	return relies_on(USES_FAIR_SENDERS | USES_FAIR_CHILDREN) &&
	       r->flags & (RULE_FAIR_TO_SENDERS | RULE_FAIR_TO_CHILDREN) && !(request & IS_ASSURED);
}
