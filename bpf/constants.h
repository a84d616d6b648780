/* SPDX-License-Identifier: MIT */
/* What the loader writes into the instructions. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "layout.h"

#define __unused __attribute__((unused))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

/* Reading a constant from a map would cost a packet three instructions more, a dozen times. */
#define filled_in(placeholder, what)                                                               \
	({                                                                                         \
		__u64 value;                                                                       \
		asm volatile("%0 = %1 ll"                                                          \
			     : "=r"(value)                                                         \
			     : "i"((__u64)(placeholder) << 32 | (what)));                          \
		value;                                                                             \
	})
#define setting(name) filled_in(PLACEHOLDER_SETTING, __builtin_offsetof(struct config, name))
#define address_of(placeholder) ((__u8 *)filled_in(placeholder, 0))
#define uses(features) filled_in(PLACEHOLDER_FEATURES, features)
#define uses_meter(meter) filled_in(PLACEHOLDER_METERS, 1 << (meter))

/* A zero that takes no stack as a map's key, and that the verifier cannot know for one. */
static __always_inline const __u64 *zero(void)
{
	return (const __u64 *)address_of(PLACEHOLDER_SCRATCH);
}
