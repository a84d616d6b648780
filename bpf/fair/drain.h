/* SPDX-License-Identifier: MIT */
/* A fair bucket's drain is the part of its burst that it lacks. */
#pragma once

#include "layout/constants.h"

/* All ones if a is below b. BPF has no conditional move, and under a flood a branch on a usage is
 * mispredicted half the time. */
static __always_inline __u64 mask_if_below(__u64 a, __u64 b)
{
	__s64 mask = (__s64)(a - b) >> 63;

	barrier_var(mask);
	return mask;
}

/* By how much a is above b, or 0. */
static __always_inline __u64 above(__u64 a, __u64 b)
{
	return (a - b) & ~mask_if_below(a, b);
}

static __always_inline __u64 at_least(__u64 a, __u64 b)
{
	return b + above(a, b);
}

static __always_inline __u64 at_most(__u64 a, __u64 b)
{
	return a - above(a, b);
}

/* The drain of a bucket that takes so many nanoseconds to be full. */
static __always_inline __u64 drain_after(__u64 time, struct scale scale)
{
	return at_most(at_most(time >> scale.shift % 64, 1 << 24) * scale.factor >> 16,
		       DRAIN_EMPTY);
}

/* How far a drain lies between two others, from 0 to DRAIN_EMPTY. */
static __always_inline __u64 along(__u64 drain, enum drain from, enum drain to)
{
	__u64 stretch = (__u64)DRAIN_EMPTY * DRAIN_EMPTY / (to - from);

	return at_most(above(drain, from) * stretch / DRAIN_EMPTY, DRAIN_EMPTY);
}
