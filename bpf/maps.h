/* SPDX-License-Identifier: MIT */
/* The program's maps and load-time constants, and the ways into them. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "layout.h"

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

const volatile struct config config;

/* The classifier's nodes and the key layouts. The loader gives it its real size. */
const __u8 table[8] SEC(".rodata.table") __attribute__((aligned(8)));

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

static __always_inline bool uses(enum feature feature)
{
	return config.features & feature;
}

static __always_inline struct rule *rule_at(__u32 index)
{
	__u32 only = 0;
	void *rules = bpf_map_lookup_elem(&policer_rules, &only);

	return likely(rules) ? bpf_map_lookup_elem(rules, &index) : NULL;
}

static __always_inline void *heap_at(__u32 address)
{
	__u32 number = address / PAGE_UNITS, only = 0;
	void *page = bpf_map_lookup_elem(&policer_heap, &number);

	if (unlikely(!page))
		return NULL;
	__u8 *bytes = bpf_map_lookup_elem(page, &only);

	return likely(bytes) ? bytes + (__u64)(address % PAGE_UNITS) * UNIT_BYTES : NULL;
}

/* The loader pads the table, so that any object may start at up to table_bytes. */
static __always_inline const void *table_at(__u64 offset)
{
	const __u8 *start = table;

	/* Hides the declared size, and keeps the checked register the one that is used. */
	barrier_var(start);
	barrier_var(offset);
	if (unlikely(offset > config.table_bytes))
		return NULL;
	barrier_var(offset);
	return start + offset;
}
