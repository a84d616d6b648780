/* SPDX-License-Identifier: MIT */
/* fair: children, for packets that can wait.
 *
 * Each child of the group pays for a packet in time, at a share that halves with each step down in
 * the group's bucket, and its next packet waits until it has paid. */
#pragma once

#include "layout/heap.h"
#include "shape/loan.h"
#include "packet/wire.h"

enum {
	MOST_STEPS = 20,
	/* 1 in the fixed point of steps and of slowdowns. */
	ONE = 256,
	/* A child may pay this far ahead without waiting, and a fair one its steps. */
	LEAST_ADVANCE_MILLIS = 16,
	NS_IN_MILLISECOND = 1000000,
};

/* About 8 s. It keeps products within 64 bits. */
#define LONGEST_SHARE_TURN (1ULL << 33)

static __always_inline struct account *account_of(const struct rule *r)
{
	return r->account ? heap_at(r->account) : NULL;
}

/* When the child may send again, or 0 for now. */
static __always_inline __u64 share_ready_at(const struct rule *child, __u64 now)
{
	const struct account *a = account_of(child);
	__u64 paid_until = a ? a->paid_until : 0;
	__u64 advance =
		larger(LEAST_ADVANCE_MILLIS, child->steps * child->step_millis) * NS_IN_MILLISECOND;

	return paid_until > now + advance ? paid_until - advance : 0;
}

/* What the child pays, given the reading of its group. With the group's bucket full, the lightest
 * child's share is twice the rate. A group that its own parent slows passes that on at once, since
 * two levels that each had to find it out would make the shares swing. */
__noinline __u64 share_turn(const struct rule *child, const struct rule *group,
			    const struct packet *p)
{
	if (!child || !group || !p)
		return 0;
	const struct account *a = account_of(group);
	__u64 turn = smaller(turn_of(group->limit, cost_of(group, p)), LONGEST_SHARE_TURN);
	__u64 lag = p->delay.lag, paid_until = a ? a->paid_until : 0;

	if (a && paid_until > p->now) {
		turn = smaller(turn * larger(a->slowdown, ONE) / ONE, LONGEST_SHARE_TURN);
		lag = larger(lag, paid_until - p->now);
	}
	__u64 step = (__u64)group->step_millis * NS_IN_MILLISECOND;
	__u64 steps = smaller(lag, MOST_STEPS * step) * ONE / step;

	turn = (turn << steps / ONE % 64) * (ONE + steps % ONE) / (2 * ONE);
	if (child->share_weight != group->lightest)
		turn = turn * group->lightest / child->share_weight;
	return smaller(turn, LONGEST_SHARE_TURN);
}

__noinline __s32 charge_account(const struct rule *child, const struct rule *group,
				const struct packet *p)
{
	struct account *a = child && p ? account_of(child) : NULL;

	if (!a)
		return 0;
	__u64 turn = share_turn(child, group, p);

	if (a->paid_until > p->now)
		__sync_fetch_and_add(&a->paid_until, turn);
	else
		a->paid_until = p->now + turn;
	if (!child->steps)
		return 0;
	/* Its children have its guarantee to share as well. */
	if (child->flags & RULE_HAS_GUARANTEE)
		turn = smaller(turn, turn_of(&child->limit[BUCKET_GUARANTEE], cost_of(child, p)));
	a->slowdown =
		smaller(turn * ONE / turn_of(child->limit, cost_of(child, p)), ONE << MOST_STEPS);
	return 0;
}
