/* SPDX-License-Identifier: MIT */
/* Products of 128 bits, which BPF lacks. */
#pragma once

#include "layout/constants.h"

/* The high half of a * b. */
static __always_inline __u64 multiply_high(__u64 a, __u64 b)
{
	__u64 middle = (a >> 32) * (__u32)b + ((__u64)(__u32)a * (__u32)b >> 32);
	__u64 other = (__u32)a * (b >> 32) + (__u32)middle;

	return (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32);
}

/* Whether a * b <= c * d + e. */
__noinline __s32 product_within(__u64 a, __u64 b, __u64 c, __u64 d, __u64 e)
{
	__u64 low = c * d + e;
	/* The high half of the right side less the left, with the carry and the borrow. */
	__s64 ahead = (low < e) - (low < a * b);

	barrier_var(ahead);
	ahead += multiply_high(c, d);
	barrier_var(ahead);
	return ahead >= (__s64)multiply_high(a, b);
}
