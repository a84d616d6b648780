/* SPDX-License-Identifier: MIT */
/* Finds the lists that hold an address. layout/lists.h describes their tables. */
#pragma once

#include "packet/classify.h"

#define NEVER_ENDS (~0ULL >> STATE_END_SHIFT)
#define EACH_SLOT 0x01010101010101ULL

enum {
	NS_PER_US = 1000,
	/* Each inlined step costs the verifier, and few packets take more. */
	STEPS_AFTER_ANSWER = 5,
	IPV4_HOST = FIRST_IPV4_LENGTH + 32,
	IPV6_HOST = FIRST_IPV6_LENGTH + 128,
	/* A clue is what a search needs of a prefix besides its address: from the lowest byte, its
	 * length, its tag, a row, and the most rows to search. */
	CLUE_TAG_SHIFT = 8,
	CLUE_ROW_SHIFT = 16,
	CLUE_CHAIN_SHIFT = 24,
};

#define READ_ONCE(x) (*(const volatile typeof(x) *)&(x))

static __always_inline void *list_table(__u32 number)
{
	return bpf_map_lookup_elem(address_of(PLACEHOLDER_LISTS), &number);
}

static __always_inline const __u64 *address_in(const struct packet *p, __u64 is_destination)
{
	return &p->field[FIELD_SRC_HIGH] + (is_destination & 1) * FIELD_DST_HIGH;
}

/* 0 for IPv4 and 1 for IPv6, without a branch that the verifier would have to follow. */
static __always_inline __u64 list_family_of(const struct packet *p)
{
	return p->family / FAMILY_IPV6 & 1;
}

static __always_inline __u64 hash_prefix(__u64 seed, __u64 high, __u64 low, __u64 length)
{
	const __u64 multiplier = 0x9e3779b97f4a7c15;
	__u64 x = (high ^ seed) * multiplier;

	x = ((x ^ x >> 32 ^ low) + length) * multiplier;
	return (x ^ x >> 32) * multiplier;
}

static __always_inline struct list_page *page_of(void *table, const struct list_head *head,
						 __u64 hash)
{
	__u32 number = head->first_page + ((hash >> 40) * head->pages >> 24);

	return bpf_map_lookup_elem(table, &number);
}

static __always_inline __u32 clue_of(__u64 hash, __u32 length)
{
	return (__u16)(hash >> 25) << CLUE_TAG_SHIFT | length;
}

static __always_inline __u64 tag_in(__u32 clue)
{
	return (__u8)(clue >> CLUE_TAG_SHIFT) ?: 1;
}

static __always_inline __u64 row_in(__u32 clue)
{
	return (clue >> CLUE_ROW_SHIFT) % PAGE_ROWS;
}

/* Each step is longer than the last, so chains that meet part again. */
static __always_inline __u32 step_along(__u32 clue, __u32 step)
{
	return clue + (step << CLUE_ROW_SHIFT);
}

/* The state comes first, since it is written last. */
static __always_inline bool holds_prefix(const struct list_slot *slot, __u64 state, __u32 clue,
					 __u64 high, __u64 low)
{
	return (__u8)state == (__u8)clue && READ_ONCE(slot->high) == high &&
	       READ_ONCE(slot->low) == low;
}

/* Returns the bit of the slot's list, if it has the prefix and has not ended. */
static __always_inline __u32 list_in(const struct packet *p, const struct list_slot *slot,
				     __u32 clue, __u64 high, __u64 low)
{
	__u64 state = READ_ONCE(slot->state), end = state >> STATE_END_SHIFT;

	if (!holds_prefix(slot, state, clue, high, low) ||
	    (end != NEVER_ENDS &&
	     (uses(USES_SUPPLIED_CLOCK) ? p->now : bpf_ktime_get_ns()) >= end * NS_PER_US))
		return 0;
	return 1 << (state >> STATE_LIST_SHIFT) % MAX_LISTS;
}

/* Returns the top bit of each of a row's bytes that is the tag, and rarely of one more. */
static __always_inline __u64 tags_like(__u64 tags, __u64 tag)
{
	__u64 differences = tags ^ tag * EACH_SLOT;

	return (differences - EACH_SLOT) & ~differences & EACH_SLOT << 7;
}

static __always_inline bool chain_goes_on(__u64 tags, __u64 tag)
{
	return tags >> 8 * ROW_SLOTS >> tag % 8 & 1;
}

__noinline __s32 search_row(const struct packet *p, const struct list_page *page, __u32 clue,
			    __u64 high, __u64 low)
{
	if (!p || !page)
		return 0;
	__u64 alike = tags_like(READ_ONCE(page->tags[row_in(clue)]), tag_in(clue));
	const struct list_slot *slot = page->slot[row_in(clue)];
	__u32 found = 0;

#pragma nounroll
	for (__u32 i = 0; i < ROW_SLOTS && alike; i++, slot++, alike >>= 8)
		if (alike & 0x80)
			found |= list_in(p, slot, clue, high, low);
	return found;
}

/* Returns a bit for each list that has a prefix. */
__noinline __s32 search_chain(const struct packet *p, const struct list_page *page, __u32 clue,
			      __u64 high, __u64 low)
{
	__u32 found = 0, longest = clue >> CLUE_CHAIN_SHIFT;

#pragma nounroll
	for (__u32 step = 0; page && step < LONGEST_CHAIN && step < longest; step++) {
		clue = step_along(clue, step);
		found |= search_row(p, page, clue, high, low);
		if (!chain_goes_on(READ_ONCE(page->tags[row_in(clue)]), tag_in(clue)))
			break;
	}
	return found;
}

/* The same, without a call for the many prefixes that one slot at most could have. */
static __always_inline __u32 search_page(const struct packet *p, const struct list_page *page,
					 __u32 clue, __u64 high, __u64 low)
{
	if (unlikely(!p || !page))
		return 0;
	__u64 tags = READ_ONCE(page->tags[row_in(clue)]), alike = tags_like(tags, tag_in(clue));

	if (unlikely((alike & (alike - 1)) | chain_goes_on(tags, tag_in(clue))))
		return search_chain(p, page, clue, high, low);
	if (!alike)
		return 0;
	/* The product has the number of the byte in its top one. */
	__u64 i = (alike >> 7) * 0x0001020304050607 >> 56;

	return list_in(p, page->slot[row_in(clue)] + i % 8, clue, high, low);
}

/* The verifier would follow an inlined copy once for each length. */
__noinline __s32 call_search_page(const struct packet *p, const struct list_page *page, __u32 clue,
				  __u64 high, __u64 low)
{
	return search_page(p, page, clue, high, low);
}

static __always_inline __u32 search_prefix(const struct packet *p, void *table,
					   const struct list_head *head, __u64 high, __u64 low,
					   __u64 length, bool is_inlined)
{
	__u64 hash = hash_prefix(head->seed, high, low, length);
	__u32 clue = clue_of(hash, length) | head->longest_chain << CLUE_CHAIN_SHIFT;
	const struct list_page *page = page_of(table, head, hash);

	return is_inlined ? search_page(p, page, clue, high, low) :
			    (__u32)call_search_page(p, page, clue, high, low);
}

/* BPF cannot count zeros, but this de Bruijn sequence gives each of 32 bits a place of its own. */
static __always_inline __u32 place_of_bit(__u32 bit)
{
	return bit * 0x077cb531 >> 27;
}

static __always_inline struct list_head *table_head(void *table)
{
	return likely(table) ? bpf_map_lookup_elem(table, zero()) : NULL;
}

/* Returns a bit for each list that holds an address in one table. */
__noinline __s32 search_table(const struct packet *p, __u64 is_destination, __u32 number)
{
	void *table = list_table(number);
	const struct list_head *head = table_head(table);

	if (unlikely(!p || !head))
		return 0;
	__u64 family = list_family_of(p);
	const __u64 *address = address_in(p, is_destination);
	const struct list_family *known = &head->family[family];
	__u32 region = address[0] >> known->region_shift & head->region_mask;
	__u32 index_page = region / INDEX_REGIONS;
	const struct list_index *index = bpf_map_lookup_elem(table, &index_page);

	if (unlikely(!index))
		return 0;
	__u32 near = index->region[family][region % INDEX_REGIONS], found = *zero();

	/* In a loop, the verifier of Linux 6.1 would follow each word seven times over. */
#pragma unroll
	for (__u32 word = 0; word < LENGTH_WORDS && word < known->words; word++) {
		const struct list_length *lengths = head->length[2 * family + word];
		__u32 untried = known->word[word].everywhere | (known->word[word].regional & near);

#pragma nounroll
		for (__u32 tries = 0; tries < 32 && untried; tries++, untried &= untried - 1) {
			const struct list_length *l = &lengths[place_of_bit(untried & -untried)];

			found |= search_prefix(p, table, head, address[0] & l->high_mask,
					       address[1] & l->low_mask, l->length, false);
			if (found == known->lists)
				return found;
		}
	}
	return found;
}

/* The same for the first table, where single hosts alone take no call and no region. */
static __always_inline __u32 search_entries(const struct packet *p, __u64 is_destination)
{
	void *table = list_table(0);
	const struct list_head *head = table_head(table);
	__u64 family = list_family_of(p);
	const __u64 *address = address_in(p, is_destination);

	if (!head || !head->family[family].lists)
		return 0;
	if (head->family[family].has_networks)
		return search_table(p, is_destination, 0);
	return search_prefix(p, table, head, address[0], address[1] & -family,
			     IPV4_HOST + family * (IPV6_HOST - IPV4_HOST), true);
}

static __always_inline __u32 search_bans(const struct packet *p, __u64 is_destination)
{
	__u32 found = 0, banning = setting(banning_lists);

#pragma nounroll
	for (__u32 list = 0; banning; list++, banning >>= 1)
		if (banning & 1)
			found |= (search_table(p, is_destination, FIRST_BAN_TABLE + list) & 1)
				 << list;
	return found;
}

/* Answers a question of classify, which then starts again: a call in its loop would cost every
 * policy its registers. Each address is looked up once, so a packet meets one state of the lists.
 */
__noinline __u32 answer_and_classify(struct packet *p, __u32 question)
{
	if (unlikely(!p))
		return RESULT_UNMATCHED;
	/* Bans come first, since a writer ends one after it has put its prefix with the rest. */
	__u32 banned = uses(USES_BAN_INTO) ? search_bans(p, question & 1) : 0;

	p->lists_holding[question & 1] = banned | search_entries(p, question & 1);
	return classify(p, STEPS_AFTER_ANSWER);
}
