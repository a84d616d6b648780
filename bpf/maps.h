/* SPDX-License-Identifier: MIT */
/* The program's maps and load-time constants, and the ways into them. */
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
#define uses(features) filled_in(PLACEHOLDER_USES, features)

struct page {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, PAGE_UNITS *UNIT_BYTES + PAGE_TAIL_BYTES);
	__uint(max_entries, 1);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 1);
	__array(values, struct page);
} policer_heap SEC(".maps");

struct rules {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct rule));
	__uint(max_entries, 1);
};

/* Its one entry is the rules and then the groups. An edit replaces that entry whole. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 1);
	__array(values, struct rules);
} policer_rules SEC(".maps");

/* BPF has no prefetch, but a load that nothing waits for does as well. */
static __always_inline void fetch(const void *address)
{
	(void)*(const volatile __u8 *)address;
}

/* A zero that takes no stack as a map's key, and that the verifier cannot know for one. */
static __always_inline const __u64 *zero(void)
{
	return &((struct counters *)address_of(PLACEHOLDER_FIRST_PAGE))->of[COUNT_NEVER].packets;
}

static __always_inline struct rule *rule_at(__u32 index)
{
	void *rules = bpf_map_lookup_elem(&policer_rules, zero());

	return likely(rules) ? bpf_map_lookup_elem(rules, &index) : NULL;
}

static __always_inline void *heap_at(__u32 address)
{
	__u32 number = address / PAGE_UNITS;
	void *page = bpf_map_lookup_elem(&policer_heap, &number);

	if (unlikely(!page))
		return NULL;
	__u8 *bytes = bpf_map_lookup_elem(page, zero());

	if (unlikely(!bytes))
		return NULL;
	bytes += (__u64)(address % PAGE_UNITS) * UNIT_BYTES;
	__builtin_assume(bytes != NULL);
	return bytes;
}

/* The loader pads the table, so that any object may start at an offset that passes. */
static __always_inline bool in_table(__u64 *offset)
{
	/* Keeps the checked register the one that is used. */
	barrier_var(*offset);
	if (unlikely(*offset > setting(table_bytes)))
		return false;
	barrier_var(*offset);
	return true;
}

static __always_inline const void *table_at(__u64 offset)
{
	return address_of(PLACEHOLDER_TABLE) + offset;
}
