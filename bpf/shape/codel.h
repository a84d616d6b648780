/* SPDX-License-Identifier: MIT */
/* CoDel's law. A packet's wait is known as it arrives, so no queue has to be looked at. */
#pragma once

#include "shape/load.h"

/* A queue keeps time in micros. */
enum {
	MILLISECOND = 1000000 >> MICRO_BITS,
	/* These two are RFC 8289's. */
	TARGET = 5 * MILLISECOND,
	INTERVAL = 100 * MILLISECOND,
	/* How long a queue remembers how many signals it took to shorten it. */
	RECENTLY = 16 * INTERVAL,
	MOST_SIGNALS = 1023,
};

/* It lies in a slot's second bucket, and holds the slot as a bucket that is not full does. */
struct queue {
	/* A time, with the typical load for its lowest bits. */
	__u64 until;
	/* The low bits of two times, which stay within 8 s of now while the queue is held. */
	__u64 signal_at : 24;
	__u64 ahead_until : 24;
	__u64 signals : 15;
	__u64 is_long : 1;
};
_Static_assert(sizeof(struct queue) == sizeof(struct bucket), "a queue takes a bucket's place");

static __always_inline __s64 micros_until(__u64 low_bits, __u64 now)
{
	return (__s64)((low_bits - now) << 40) >> 40;
}

/* Rounds down, for a number below 2^24. It has no branch for the verifier to follow. */
static __always_inline __u64 square_root(__u64 number)
{
	__u64 root = 0;

#pragma nounroll
	for (__u64 bit = 1 << 11; bit; bit >>= 1) {
		__u64 too_much = (__s64)(number - (root | bit) * (root | bit)) >> 63;

		barrier_var(too_much);
		root |= bit & ~too_much;
	}
	return root;
}

/* For a queue that has only now become long, or whose next signal is due. */
__noinline __s32 schedule_signal(struct queue *q, __u64 now, __u64 least_gap)
{
	if (!q)
		return false;
	if (!q->is_long) {
		q->signals = micros_until(q->signal_at, now) > -RECENTLY ? q->signals / 2 : 0;
		q->is_long = true;
		q->signal_at = now + INTERVAL;
		return false;
	}
	q->signals = smaller(q->signals + 1, MOST_SIGNALS);
	q->signal_at = now + at_least(16 * INTERVAL / square_root(256 * q->signals),
				      at_most(least_gap, INTERVAL));
	return true;
}

/* For a packet that finds the queue long. */
static __always_inline bool signals(struct queue *q, __u64 now, __u64 least_gap)
{
	return unlikely(!q->is_long || micros_until(q->signal_at, now) <= 0) &&
	       schedule_signal(q, now, least_gap);
}
