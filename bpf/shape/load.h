/* SPDX-License-Identifier: MIT */
/* Who is light and who is heavy, among a bucket's connections or its hosts.
 *
 * A load is the time for which one of them has lately taken up the rate. It is compared with the
 * typical load: that of the one to which the average byte belongs. So nobody has to be counted. */
#pragma once

#include "fair/drain.h"
#include "meter/bucket.h"

enum {
	/* A micro is 1,024 ns, and a milli is 1,024 of those. */
	MICRO_BITS = 10,
	MILLI_BITS = 20,
	/* A load fades over this many nanoseconds. */
	MEMORY_BITS = 28,
	MEMORY = 1 << MEMORY_BITS,
	MEMORY_MILLIS = MEMORY >> MILLI_BITS,
	/* For how many millis a connection counts as lately heavy. */
	AFTER_HEAVY = 2 * MEMORY_MILLIS,
	AFTER_SIGNAL = 3 * MEMORY_MILLIS,
	/* A typical load is in micros, and fits this many bits. */
	TYPICAL_BITS = 20,
	MOST_LOAD = (1 << (TYPICAL_BITS + MICRO_BITS)) - 1,
};

enum standing {
	/* Only the heavy are told to slow down. */
	HEAVY,
	/* TCP swings round its share, and would use up the allowance at each low. */
	LATELY_HEAVY,
	/* The light wait only for their own packets. */
	LIGHT,
	VERY_LIGHT
};

/* A turn is at most MEMORY. */
static __always_inline struct load with_turn(const struct load *l, __u64 now, __u64 turn)
{
	__u16 millis = now >> MILLI_BITS;
	__u64 idle = (__u16)(millis - l->seen_at), taken = l->taken, heavy_for = l->heavy_for;

	if (idle) {
		taken -= taken * smaller(idle, MEMORY_MILLIS) / MEMORY_MILLIS;
		heavy_for -= smaller(idle, heavy_for);
	}
	return (struct load){ millis, heavy_for, smaller(taken + turn, MOST_LOAD) };
}

static __always_inline enum standing rank(__u64 taken, __u64 typical)
{
	if (taken >= typical * (31 << MICRO_BITS) / 32)
		return HEAVY;
	return taken < (typical << MICRO_BITS) / 2 ? VERY_LIGHT : LIGHT;
}

static __always_inline enum standing standing_of(struct load *l, __u64 typical)
{
	enum standing standing = rank(l->taken, typical);

	if (standing == HEAVY)
		l->heavy_for = larger(l->heavy_for, AFTER_HEAVY);
	return standing == LIGHT && l->heavy_for ? LATELY_HEAVY : standing;
}

/* A load shows only late that TCP has slowed down, and TCP would get the signals of a flood
 * meanwhile. So the first signal for a while is taken to be heeded. */
static __always_inline void note_signal(struct load *l)
{
	__u64 taken = l->taken;

	if (l->heavy_for <= AFTER_HEAVY)
		l->taken -= taken * smaller(taken, MEMORY) / MEMORY / 4;
	l->heavy_for = AFTER_SIGNAL;
}

static __always_inline bool was_just_heavy(const struct load *l, __u64 now)
{
	return l->seen_at == (__u16)(now >> MILLI_BITS) && l->heavy_for >= AFTER_HEAVY;
}

/* Returns how far a packet moves the typical load. Dice round that, so that short turns add up. */
static __always_inline __s64 pull_on(__u64 typical, __u64 taken, __u64 turn, __u64 now)
{
	enum {
		SPAN_BITS = MEMORY_BITS - 2
	};
	__u64 dice = now * 0x9e3779b97f4a7c15 >> (64 - SPAN_BITS);

	return (__s64)(((taken >> MICRO_BITS) - typical) * smaller(turn, 1 << (SPAN_BITS - 1)) +
		       dice) >>
	       SPAN_BITS;
}
