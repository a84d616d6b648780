/* SPDX-License-Identifier: MIT */
/* Classifies under a policy that has lists. Each list is an LPM trie, which package lists writes.
 */
#pragma once

#include <bpf/bpf_endian.h>

#include "packet/classify.h"

/* The trie finds the longest entry. One that has ended must not hide a shorter one. */
static __always_inline bool has_live_entry(void *trie, struct list_key *key, const struct packet *p)
{
#pragma nounroll
	for (__u32 tries = 0; tries <= 128; tries++) {
		const __u64 *value = bpf_map_lookup_elem(trie, key);

		if (likely(!value))
			return false;
		__u64 now = uses(USES_SUPPLIED_CLOCK) ? p->now : bpf_ktime_get_ns();

		if (now < (*value & ~(__u64)LIST_LENGTH_MASK))
			return true;
		key->bits = LIST_BRANCH_BITS + (*value & LIST_LENGTH_MASK) - 1;
	}
	return false;
}

static __always_inline bool look_up(const struct packet *p, __u32 slot, const __u64 *address)
{
	void *trie = bpf_map_lookup_elem(address_of(PLACEHOLDER_LISTS), &slot);

	if (unlikely(!trie))
		return false;
	bool is_ipv6 = p->family == FAMILY_IPV6;
	struct list_key key = { LIST_BRANCH_BITS + (is_ipv6 ? 128 : 32),
				LIST_LASTING + is_ipv6,
				{} };
	__be64 words[] = { bpf_cpu_to_be64(is_ipv6 ? address[0] : address[0] << 32),
			   bpf_cpu_to_be64(address[1]) };

	__builtin_memcpy(key.address, words, sizeof(words));
	if (bpf_map_lookup_elem(trie, &key))
		return true;
	key.branch = LIST_TIMED + is_ipv6;
	return has_live_entry(trie, &key, p);
}

/* Questions below MAX_LISTS are about the source, the rest about the destination. Each is
 * answered once, so that a packet meets one state of a list whatever rules ask. */
__noinline __s32 is_listed(struct packet *p, __u32 question)
{
	if (!p)
		return false;
	__u32 bit = 1U << question % (2 * MAX_LISTS);

	if (!(p->lists_asked & bit)) {
		const __u64 *address = question < MAX_LISTS ? &p->field[FIELD_SRC_HIGH] :
							      &p->field[FIELD_DST_HIGH];

		p->lists_asked |= bit;
		if (look_up(p, question % MAX_LISTS, address))
			p->lists_holding |= bit;
	}
	return !!(p->lists_holding & bit);
}

static __s64 advance_asking_lists(__unused __u32 step, struct long_descent *d)
{
	__u64 offset = d->descent.entry;

	if (!(offset & LEAF) && in_table(&offset)) {
		const struct node *node = table_at(offset);

		if (node->field >= FIRST_LIST_FIELD) {
			d->descent.entry = is_listed((struct packet *)d->packet,
						     node->field - FIRST_LIST_FIELD) ?
						   node->cell[0] :
						   node->outside;
			return false;
		}
	}
	return advance(d->packet, &d->descent);
}

/* It is apart from classify, since a call in that loop would cost every policy its registers. */
__noinline __u32 classify_with_lists(struct packet *p)
{
	if (!p)
		return RESULT_UNMATCHED;
	const __u32 *by_kind = (const __u32 *)address_of(PLACEHOLDER_KINDS);
	struct long_descent d = {
		p, { by_kind[p->field[FIELD_KIND] % KIND_COUNT], NO_RULE, *zero() }
	};

	p->lists_asked = p->lists_holding = 0;
	bpf_loop(setting(tree_steps), advance_asking_lists, &d, 0);
	return d.descent.best & ~LEAF;
}
