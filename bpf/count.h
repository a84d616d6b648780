/* SPDX-License-Identifier: MIT */
/* Counters. Each CPU has its own, and XDP runs one packet at a time on a CPU, so plain sums do. */
#pragma once

#include "maps.h"

static __always_inline struct counters *counters_at(__u64 address)
{
	__u64 own = address +
		    (__u64)bpf_get_smp_processor_id() * (sizeof(struct counters) / UNIT_BYTES);

	barrier_var(own);
	if (unlikely(own >= PAGE_UNITS))
		return heap_at(own);
	void *c = address_of(PLACEHOLDER_FIRST_PAGE) + own * UNIT_BYTES;

	__builtin_assume(c != NULL);
	return c;
}

static __always_inline void count(struct counters *c, enum counter_index what, __u64 length)
{
	struct counter *counter = &c->of[what % COUNT_SLOTS];

	counter->packets++;
	counter->bytes += length;
}
