/* SPDX-License-Identifier: MIT */
/* How replay and the tests give the program a time and a length, and learn its verdict. */
#pragma once

#include "maps.h"

/* NULL, unless the program runs on a supplied clock. */
static __always_inline struct probe *probe_of(const struct xdp_md *frame)
{
	if (!uses(USES_SUPPLIED_CLOCK))
		return NULL;
	struct probe *probe = (struct probe *)(__u64)frame->data_meta;

	return (__u64)(probe + 1) <= frame->data ? probe : NULL;
}

static __always_inline void report(const struct xdp_md *frame, __u32 rule, __u32 outcome)
{
	struct probe *probe = probe_of(frame);

	if (unlikely(probe)) {
		probe->rule = rule;
		probe->outcome = outcome;
	}
}
