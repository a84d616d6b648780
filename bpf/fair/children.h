/* SPDX-License-Identifier: MIT */
/* fair: children. Each child pays for a packet in time, at its share, and may pay a little ahead.
 * Beyond that its packets wait, if they can, or else are refused. */
#pragma once

#include "fair/drain.h"
#include "fair/octave.h"
#include "layout/heap.h"
#include "layout/rules.h"
#include "packet/wire.h"
#include "shape/delay.h"

static __always_inline struct account *account_of(const struct rule *r)
{
	return r && r->child.account ? heap_at(r->child.account) : NULL;
}

/* How far a child has paid ahead, as a drain. */
static __always_inline __u64 pressure_on(const struct rule *child, __u64 now)
{
	const struct account *a = account_of(child);

	return a ? drain_after(above(a->paid_until, now), child->child.pressure) : 0;
}

/* The logarithm of the time for which the packet takes up the group's whole rate. */
static __always_inline __u64 pace_of(const struct rule *group, const struct packet *p)
{
	return group->family.pace + log_of(cost_of(group, p));
}

/* The logarithm of the time that the child pays. A group that its own parent slows passes that on
 * at once, since two levels that each had to find it out would make the shares swing. */
__noinline __u64 price_for_child(const struct rule *group, const struct rule *child,
				 const struct packet *p)
{
	if (!group || !child || !p)
		return 0;
	const struct account *own = account_of(group);
	__u64 slowdown = own && own->paid_until > p->now ? own->slowdown : 0;
	__u64 fall = above(p->drain, group->family.calm) * group->family.slope / DRAIN_EMPTY;

	return at_most(above(pace_of(group, p) + fall + slowdown, child->child.weight),
		       group->family.dearest);
}

/* It is worked out twice as large, so that it rounds to the nearest nanosecond. */
static __always_inline __u64 nanoseconds_in(__u64 price)
{
	return (power_of_two(above(price, PACE_BIAS) + OCTAVE) + 1) / 2;
}

static __always_inline bool child_is_over(const struct rule *group, struct packet *p)
{
	const struct rule *child = p->drain >= group->family.calm ? rule_at(p->child) : NULL;
	const struct account *a = account_of(child);

	if (!a)
		return false;
	__u64 ready = above(a->paid_until, child->child.advance);

	if (!can_wait(p))
		return ready > p->now;
	wait_for_group(p, ready, 0);
	if (p->delay.needs_turn)
		p->delay.turn =
			larger(p->delay.turn, nanoseconds_in(price_for_child(group, child, p)));
	return false;
}

static __always_inline void charge_child(const struct rule *group, const struct packet *p)
{
	const struct rule *child = p->drain >= group->family.calm ? rule_at(p->child) : NULL;
	struct account *a = account_of(child);

	if (!a)
		return;
	__u64 price = price_for_child(group, child, p);

	if (a->paid_until < p->now)
		a->paid_until = p->now + nanoseconds_in(price);
	else
		__sync_fetch_and_add(&a->paid_until, nanoseconds_in(price));
	if (child->flags & RULE_FAIR_TO_CHILDREN)
		a->slowdown = at_most(above(price, pace_of(child, p)), child->family.most_slowdown);
}
