/* SPDX-License-Identifier: MIT */
/* Powers of two and their logarithms in fixed point, both within half a percent. */
#pragma once

#include <linux/types.h>

#include <bpf/bpf_helpers.h>

#include "layout/fair.h"

/* How far 2^x lies below the line from (0, 1) to (1, 2): about 11/32 x (1 - x). */
static __always_inline __u64 sag(__u64 fraction)
{
	return fraction * (OCTAVE - fraction) * 11 >> (OCTAVE_BITS + 5);
}

/* Rounds down. The result must fit 64 bits. */
static __always_inline __u64 power_of_two(__u64 log)
{
	__u64 whole = log >> OCTAVE_BITS, fraction = log % OCTAVE;
	__u64 mantissa = (OCTAVE + fraction - sag(fraction)) << (63 - OCTAVE_BITS);

	return mantissa >> (63 - whole) % 64;
}

/* For a number above zero. It has no branch for the verifier to follow. */
static __always_inline __u64 log_of(__u32 number)
{
	__u64 whole = 0;

#pragma unroll
	for (__u64 bits = 16; bits; bits /= 2) {
		__u64 borrow = -((__u64)number >> (whole + bits));

		barrier_var(borrow);
		whole += (borrow >> 63) * bits;
	}
	__u64 fraction = ((__u64)number << OCTAVE_BITS >> whole) % OCTAVE;

	return whole * OCTAVE + fraction + sag(fraction);
}
