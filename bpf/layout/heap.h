/* SPDX-License-Identifier: MIT */
/* The heap, which holds all state that outlives a program. */
#pragma once

#include "layout/constants.h"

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

/* BPF has no prefetch, but a load that nothing waits for does as well. */
static __always_inline void prefetch(const void *address)
{
	(void)*(const volatile __u8 *)address;
}

static __always_inline void *in_page(__u8 *page, __u64 units)
{
	page += units * UNIT_BYTES;
	__builtin_assume(page != NULL);
	return page;
}

static __always_inline void *listed_at(__u32 address)
{
	__u32 number = address / PAGE_UNITS;
	void *map = bpf_map_lookup_elem(&policer_heap, &number);
	__u8 *page = likely(map) ? bpf_map_lookup_elem(map, zero()) : NULL;

	return likely(page) ? in_page(page, address % PAGE_UNITS) : NULL;
}

static __always_inline void *heap_at(__u64 address)
{
	if (exceeds(address, last_direct_unit))
		return listed_at(address);
	return in_page(address_of(PLACEHOLDER_FIRST_PAGE), address);
}
