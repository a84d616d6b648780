/* SPDX-License-Identifier: MIT */
/* Counters. Each CPU has its own, and runs one packet at a time on a hook, so plain sums do. */
#pragma once

#include "meter/answer.h"
#include "layout/heap.h"
#include "packet/wire.h"

static __always_inline struct counters *own_counters(__u64 address, const struct packet *p)
{
	return heap_at(address + (__u64)p->cpu * (sizeof(struct counters) / UNIT_BYTES));
}

static __always_inline void count(struct counters *c, enum counter_index what,
				  const struct packet *p)
{
	struct counter *counter = &c->of[what % COUNT_SLOTS];

	counter->packets += segments_of(p);
	counter->bytes += bytes_of(p);
}

/* Returns the level's counters, for whatever else is to be counted. */
static __always_inline struct counters *count_answer(const struct rule *level,
						     const struct packet *p,
						     enum counter_index outcome, __u32 answer)
{
	struct counters *c = own_counters(level->counters, p);

	if (unlikely(!c))
		return NULL;
	count(c, outcome, p);
	if (likely(!(answer & (OVERFLOWED | CONTENDED))))
		return c;
	if (answer & OVERFLOWED)
		count(c, COUNT_OVERFLOW, p);
	if (answer & CONTENDED)
		count(c, COUNT_CONTENDED, p);
	return c;
}
