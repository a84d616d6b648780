/* SPDX-License-Identifier: MIT */
/* Fair shares: whom a shared bucket refuses once it runs low.
 *
 * Each share halves as the bucket drains by a fixed amount, so the bucket settles where the shares
 * add up to the rate. There is no controller and no sweeper. Only packets that pass are charged, so
 * a flood can pollute nothing, and refusals write only at a bounded pace. The state takes no lock:
 * a lost update only blurs a share, and the bucket still has the last word. */
#pragma once

#include "fair/children.h"
#include "fair/senders.h"
#include "meter/answer.h"

/* A guarantee comes before any share, and counts against none. */
static __always_inline bool shares_out(const struct rule *r, __u32 request)
{
	return relies_on(USES_FAIR_SENDERS | USES_FAIR_CHILDREN) &&
	       r->flags & (RULE_FAIR_TO_SENDERS | RULE_FAIR_TO_CHILDREN) && !(request & IS_ASSURED);
}

static __always_inline __u64 own_drain(const struct rule *r, const struct packet *p)
{
	const struct set *set = heap_at(r->sets);

	/* A packet has to reach the bucket for it to take on an edit. */
	if (unlikely(!set || edit_of(set) != r->edit))
		return 0;
	const struct bucket *b = (const struct bucket *)(set + 1);

	return drain_after(above(b->full_at, larger(set->clock, p->now)), r->refill);
}

/* Most groups are calm most of the time, and their children then have no shares to look at. */
static __always_inline bool may_be_short(const struct rule *r, struct packet *p)
{
	if (!relies_on(USES_FAIR_CHILDREN) || !r->family.calm_micros)
		return true;
	const struct set *set = heap_at(r->sets);

	p->drain = 0;
	if (!set ||
	    ((const struct bucket *)(set + 1))->full_at > p->now + r->family.calm_micros * 1000ULL)
		return true;
	const struct account *own = account_of(r);

	return own && own->paid_until > p->now;
}

static __always_inline bool was_calm(const struct rule *r, const struct packet *p)
{
	return relies_on(USES_FAIR_CHILDREN) && r->family.calm_micros && !p->drain;
}

/* Notes the level's drain for take_share, and returns whether the packet is over its share. */
__noinline __s32 is_over_share(const struct rule *r, struct packet *p, __u32 request)
{
	if (!r || !p)
		return false;
	__u64 drain = own_drain(r, p);

	/* A level that a fair parent holds back never runs low itself. */
	if (relies_on(USES_FAIR_CHILDREN) && r->child.account)
		drain = at_least(drain, pressure_on(r, p->now));
	p->drain = drain;
	/* The first climb has asked already. */
	if (request & SECOND_CLIMB)
		return false;
	if (relies_on(USES_FAIR_CHILDREN) && r->flags & RULE_FAIR_TO_CHILDREN)
		return child_is_over(r, p);
	return relies_on(USES_FAIR_SENDERS) && drain > DRAIN_CALM && sender_is_over(r, p);
}

/* Follows the bucket's answer to a request, and returns it, which saves the caller stack. */
__noinline __s32 take_share(const struct rule *r, const struct packet *p, __u32 request,
			    __u32 answer)
{
	if (!r || !p || color_of(answer) == RED || is_undecided(answer) ||
	    only_looks(request, answer))
		return answer;
	if (relies_on(USES_FAIR_CHILDREN) && r->flags & RULE_FAIR_TO_CHILDREN)
		charge_child(r, p);
	else if (relies_on(USES_FAIR_SENDERS))
		charge_sender(r, p);
	return answer;
}
