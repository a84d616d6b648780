/* SPDX-License-Identifier: MIT */
/* Puts a ban into a list's table of bans. Any CPU may take a slot whose entry has ended, so the
 * table needs no process to tidy it. */
#pragma once

#include "packet/lists.h"

/* The state of a slot that a CPU is writing. It never ends, and has no length that a prefix has. */
#define BEING_WRITTEN (~0ULL)

static __always_inline __u64 leading_bits(__s32 count)
{
	return count <= 0 ? 0 : count >= 64 ? ~0ULL : ~0ULL << (64 - count);
}

static __always_inline bool replace_state(struct list_slot *slot, __u64 was, __u64 state)
{
	return __sync_val_compare_and_swap(&slot->state, was, state) == was;
}

/* Returns whether the entry is now in the row. now is in microseconds. */
__noinline __s32 put_in_row(struct list_page *page, const struct list_slot *entry, __u32 clue,
			    __u64 now)
{
	if (!page || !entry)
		return false;
	struct list_slot *slot = page->slot[row_in(clue)];
	__u8 *tags = (__u8 *)&page->tags[row_in(clue)];

#pragma nounroll
	for (__u32 i = 0; i < ROW_SLOTS; i++) {
		__u64 state = READ_ONCE(slot[i].state);

		if (holds_prefix(&slot[i], state, clue, entry->high, entry->low) &&
		    (state >= entry->state || replace_state(&slot[i], state, entry->state)))
			return true;
	}
#pragma nounroll
	for (__u32 i = 0; i < ROW_SLOTS; i++) {
		__u64 state = READ_ONCE(slot[i].state);

		if (state >> STATE_END_SHIFT > now ||
		    !replace_state(&slot[i], state, BEING_WRITTEN))
			continue;
		slot[i].high = entry->high;
		slot[i].low = entry->low;
		tags[i] = tag_in(clue);
		page->has_timed[row_in(clue)] = true;
		return replace_state(&slot[i], BEING_WRITTEN, entry->state);
	}
	/* All bits, since a plain store then loses no other CPU's. */
	tags[ROW_SLOTS] = 0xff;
	return false;
}

/* Lists the packet's address or prefix for the time of a ban that starts now. */
__noinline __s32 list_ban(const struct rule *r, const struct packet *p, __u64 now)
{
	if (!r || !p || !r->ban_into.table || p->family == FAMILY_OTHER)
		return 0;
	__u64 family = list_family_of(p), bits = r->ban_into.bits[family];
	const __u64 *address = address_in(p, r->ban_into.is_destination);
	struct list_slot entry = {
		address[0] & leading_bits(family ? bits : bits + 32),
		address[1] & leading_bits(bits - 64),
		(now + r->ban + NS_PER_US - 1) / NS_PER_US << STATE_END_SHIFT |
			((family ? FIRST_IPV6_LENGTH : FIRST_IPV4_LENGTH) + bits),
	};

	/* An IPv4-mapped address is no list's to hold: it could not be removed or loaded again. */
	if (!entry.high && entry.low >> 32 == 0xffff)
		return 0;
	now /= NS_PER_US;
	void *table = list_table(r->ban_into.table);
	struct list_head *head = table_head(table);

	if (!head)
		return 0;
	__u64 hash = hash_prefix(head->seed, entry.high, entry.low, (__u8)entry.state);
	struct list_page *page = page_of(table, head, hash);
	__u32 clue = clue_of(hash, (__u8)entry.state);

#pragma nounroll
	for (__u32 step = 0; page && step < LONGEST_BAN_CHAIN; step++) {
		clue = step_along(clue, step);
		if (put_in_row(page, &entry, clue, now))
			return 0;
	}
	__sync_fetch_and_add(&head->unlisted_bans, 1);
	return 0;
}
