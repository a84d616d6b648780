/* SPDX-License-Identifier: MIT */
/* Counters. Each CPU has its own, and XDP runs one packet at a time on a CPU, so plain sums do. */
#pragma once

#include "maps.h"

static __always_inline struct counters *counters_at(__u32 address)
{
	return heap_at(address +
		       bpf_get_smp_processor_id() * (sizeof(struct counters) / UNIT_BYTES));
}

static __always_inline void count(struct counters *c, enum counter_index what, __u64 length)
{
	struct counter *counter = &c->of[what % COUNT_SLOTS];

	counter->packets++;
	counter->bytes += length;
}
