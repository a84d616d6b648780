/* SPDX-License-Identifier: MIT */
/* The one bucket that every meter is made of.
 *
 * A debt is what a bucket lacks of being full, in 1/den tokens. A nanosecond repays num of it and a
 * token costs den, so every sum is a whole number and nothing is rounded. The loader keeps
 * burst * den below 2^63, which leaves room for a debt of two bursts. */
#pragma once

#include "layout/constants.h"

static __always_inline __u64 debt_of(const struct bucket *b, const struct limit *l, __u64 now)
{
	__u64 full_at = b->full_at;

	return now < full_at ? (full_at - now) * l->num + b->offset : 0;
}

/* Whether a bucket of this burst, with this debt, holds the cost. */
static __always_inline bool fits(__u64 debt, __u64 cost, __u64 burst, __u64 den)
{
	return cost <= burst && debt <= (burst - cost) * den;
}

static __always_inline void set_debt(struct bucket *b, const struct limit *l, __u64 now, __u64 debt)
{
	__u64 num = l->num, wait = debt, offset = 0;

	/* Most round rates are one token in so many nanoseconds, and need no division. */
	if (num != 1 && debt) {
		/* A division of 32 bits takes a third of the time on many CPUs. */
		wait = ((debt | num) >> 32 ? (debt - 1) / num : (__u32)(debt - 1) / (__u32)num) +
		       1ULL;
		offset = debt - wait * num;
	}
	*b = (struct bucket){ now + wait, offset };
}

static __always_inline __u64 smaller(__u64 a, __u64 b)
{
	return a < b ? a : b;
}

static __always_inline __u64 larger(__u64 a, __u64 b)
{
	return a > b ? a : b;
}

/* How far guaranteed traffic can run a bucket into debt: one burst below empty, or further than
 * the packets that wait for it can. */
static __always_inline __u64 deepest_debt(const struct limit *l, __u64 longest_wait)
{
	return l->burst * l->den + larger(l->burst * l->den, 2 * longest_wait * l->num);
}

/* The debt after a charge that need not fit: it adds none past the deepest. */
static __always_inline __u64 overdrawn(__u64 debt, __u64 cost, const struct limit *l,
				       __u64 longest_wait)
{
	__u64 most = larger(debt, deepest_debt(l, longest_wait));

	return cost <= (most - debt) / l->den ? debt + cost * l->den : most;
}
