/* SPDX-License-Identifier: MIT */
/* What the loader writes into the instructions, and the branches that it decides. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "layout/layout.h"

#define __unused __attribute__((unused))

#define placeholder(kind, what) "i"((__u64)(kind) << 32 | (__u32)(what))

#define filled_in(kind, what)                                                                      \
	({                                                                                         \
		__u64 value;                                                                       \
		asm volatile("%0 = %1 ll" : "=r"(value) : placeholder(kind, what));                \
		value;                                                                             \
	})
#define setting(name) filled_in(PLACEHOLDER_SETTING, __builtin_offsetof(struct config, name))
#define address_of(kind) ((__u8 *)filled_in(kind, 0))

/* The loader takes the placeholder out, and then keeps, changes or removes the jump behind it. The
 * compiler takes a jump for the unusual way, and gives the registers to the other. */
#define jumps(kind, what, jump, ...)                                                               \
	({                                                                                         \
		__label__ taken;                                                                   \
		bool is_taken = true;                                                              \
		asm goto("r0 = %0 ll; " jump "goto %l[taken]"                                      \
			 :                                                                         \
			 : placeholder(kind, what), ##__VA_ARGS__                                  \
			 :                                                                         \
			 : taken);                                                                 \
		is_taken = false;                                                                  \
taken:                                                                                             \
		is_taken;                                                                          \
	})

/* Whether the policy uses any of these. Code for what it does not use is never loaded. */
#define uses(features) jumps(PLACEHOLDER_IF_FEATURES, features, "")
/* The same, for code that has to be fast where it is used. */
#define relies_on(features) (!jumps(PLACEHOLDER_UNLESS_FEATURES, features, ""))
#define uses_meter(meter) (!jumps(PLACEHOLDER_UNLESS_METERS, 1 << (meter), ""))
#define uses_route(route) (!jumps(PLACEHOLDER_UNLESS_ROUTES, 1 << (route), ""))

/* value > setting(name), in one instruction and in the register that the verifier has to bound. */
#define exceeds(value, name)                                                                       \
	({                                                                                         \
		barrier_var(value);                                                                \
		bool is_over = jumps(PLACEHOLDER_BOUND, __builtin_offsetof(struct config, name),   \
				     "if %1 > 0 ", "r"(value));                                    \
		unlikely(is_over);                                                                 \
	})

/* clang cannot reorder BPF code, so the loader moves a path with this mark out of the way. */
static __always_inline bool mark_as_unlikely(void)
{
	asm volatile("r0 = %0 ll" ::placeholder(PLACEHOLDER_UNLIKELY, 0));
	return true;
}
#define unlikely(x) (__builtin_expect(!!(x), 0) && mark_as_unlikely())
#define likely(x) (!unlikely(!(x)))

/* A zero that takes no stack as a map's key, and that the verifier cannot know for one. */
static __always_inline const __u64 *zero(void)
{
	return (const __u64 *)address_of(PLACEHOLDER_SCRATCH);
}
