/* SPDX-License-Identifier: MIT */
/* The compiled policy, which the program only reads: the rules, and the classifier's table. */
#pragma once

#include "layout/constants.h"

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

static __always_inline const struct rule *rule_at(__u32 index)
{
	struct rules *rules = bpf_map_lookup_elem(&policer_rules, zero());

	return likely(rules) ? bpf_map_lookup_elem(rules, &index) : NULL;
}

/* The loader pads the table, so that any object may start at an offset that passes. */
static __always_inline bool in_table(__u64 *offset)
{
	return !exceeds(*offset, table_bytes);
}

static __always_inline const void *table_at(__u64 offset)
{
	return address_of(PLACEHOLDER_TABLE) + offset;
}
