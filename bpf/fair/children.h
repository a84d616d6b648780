/* SPDX-License-Identifier: MIT */
/* fair: children. Each child pays for a packet in time, at its share, and may pay a little ahead.
 */
#pragma once

#include "fair/drain.h"
#include "layout/heap.h"
#include "fair/octave.h"
#include "layout/rules.h"
#include "packet/wire.h"

static __always_inline __u64 *due_of(const struct rule *child)
{
	return child && child->fair.due ? heap_at(child->fair.due) : NULL;
}

/* The part of its credit that a child has used, as a drain. */
static __always_inline __u64 pressure_on(const struct rule *child, __u64 now)
{
	const __u64 *due = due_of(child);

	if (!due)
		return 0;
	return (above(*due, now) >> CREDIT_SHIFT) * DRAIN_EMPTY / child->fair.credit;
}

static __always_inline bool child_is_over(const struct packet *p)
{
	const struct rule *child = rule_at(p->child);
	const __u64 *due = due_of(child);

	return due && *due > p->now + ((__u64)child->fair.credit << CREDIT_SHIFT);
}

static __always_inline void charge_child(const struct rule *group, const struct packet *p)
{
	const struct rule *child = p->drain > DRAIN_CALM ? rule_at(p->child) : NULL;
	__u64 *due = due_of(child);

	if (!due)
		return;
	__u64 fall = group->fair.halvings * along(p->drain, DRAIN_CALM, DRAIN_EMPTY) /
		     (DRAIN_EMPTY / OCTAVE);
	__u64 steps = above(group->fair.token + log_of(cost_of(group, p)) + fall,
			    PACE_BIAS + child->fair.weight);
	/* Twice the time, so that it rounds to the nearest nanosecond. */
	__u64 time = (power_of_two(at_most(steps, 56 * OCTAVE) + OCTAVE) + 1) / 2;

	if (*due < p->now)
		*due = p->now + time;
	else
		__sync_fetch_and_add(due, time);
}
