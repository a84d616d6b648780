/* SPDX-License-Identifier: MIT */
/* A bucket as a shaper uses it: it lends a packet's cost, and tells when it would have held that.
 *
 * The loader keeps a wait times num below 2^61, so a debt has room for the packets that wait. */
#pragma once

#include "meter/bucket.h"

#define NEVER (~0ULL)
#define LONGEST_MAX_DELAY 5000000000ULL

static __always_inline __u64 time_to_gain(const struct limit *l, __u64 parts)
{
	return l->num == 1 ? parts : (parts - 1) / l->num + 1;
}

/* How long a packet takes up the bucket's rate. */
static __always_inline __u64 turn_of(const struct limit *l, __u64 cost)
{
	return time_to_gain(l, cost * l->den);
}

/* When the bucket holds the tokens or, if it never can, is full. It is 0 for now. */
static __always_inline __u64 ready_at(const struct limit *l, __u64 debt, __u64 tokens, __u64 now)
{
	__u64 room = tokens < l->burst ? (l->burst - tokens) * l->den : 0;

	return debt <= room ? 0 : now + time_to_gain(l, debt - room);
}

/* A guarantee covers a packet once it holds one token, whatever the cost. Else a short packet could
 * get by on it ahead of a long one. */
static __always_inline __u64 covered_at(const struct rule *r, const struct bucket *slot, __u64 now)
{
	const struct limit *l = &r->limit[BUCKET_GUARANTEE];

	if (!uses(USES_GUARANTEES) || !(r->flags & RULE_HAS_GUARANTEE))
		return NEVER;
	return ready_at(l, debt_of(&slot[BUCKET_GUARANTEE], l, now), 1, now);
}

/* Only guaranteed traffic can reach the deepest debt. */
static __always_inline void lend(const struct rule *r, struct bucket *slot, enum bucket_index i,
				 __u64 cost, __u64 now)
{
	const struct limit *l = &r->limit[i];
	__u64 debt = debt_of(&slot[i], l, now);

	if (likely(debt <= deepest_debt(l, r->longest_wait)))
		set_debt(&slot[i], l, now, debt + cost * l->den);
}
