/* SPDX-License-Identifier: MIT */
/* A table of list entries: an index, then pages that are each a small hash table of prefixes.
 *
 * An address is looked up once for each prefix length that the index gives for its region. The
 * hash of the prefix picks a page, a row of slots in it, and a tag. The tags of a row fill one
 * word, so most misses read only that. A prefix whose row is full lies further along a chain of
 * rows, and those before it say so. Package lists builds and edits the tables. */
#pragma once

#include <linux/types.h>

enum list_constant {
	MAX_LISTS = 16,
	/* A node on this field asks the lists about the source, and on the next the destination. */
	FIRST_LIST_FIELD = 254,
	/* The first table holds all the lists. The bans of each list have one of their own. */
	FIRST_BAN_TABLE = 1,

	PAGE_ROWS = 128,
	ROW_SLOTS = 7,
	LONGEST_CHAIN = 32,
	/* Nothing tidies a table of bans, so its chains are kept short. */
	LONGEST_BAN_CHAIN = 4,

	/* The prefix lengths of both families are numbered together. 0 is an unused slot's. */
	FIRST_IPV4_LENGTH = 1,
	FIRST_IPV6_LENGTH = FIRST_IPV4_LENGTH + 33,

	/* Each length in use has a bit in a word. IPv4 needs two words, and IPv6 this many. */
	LENGTH_WORDS = 5,
	INDEX_REGIONS = 2048,

	STATE_LIST_SHIFT = 8,
	STATE_END_SHIFT = 12,
};

struct list_slot {
	/* The prefix, as in the fields of a packet. */
	__u64 high, low;
	/* From the lowest bit: the length, the list, and the microsecond at which the entry ends,
	 * which is all ones if it lasts. */
	__u64 state;
};

struct list_page {
	/* A byte for each slot, 0 if it is unused. In the last byte, bit tag % 8 tells that a
	 * prefix with that tag has gone on to the next row. */
	__u64 tags[PAGE_ROWS];
	struct list_slot slot[PAGE_ROWS][ROW_SLOTS];
	__u8 has_timed[PAGE_ROWS];
};

struct list_length {
	__u64 high_mask, low_mask;
	__u64 length;
};

struct list_word {
	/* Lengths that are tried for every address, and those that are if its region has their bit.
	 */
	__u32 everywhere, regional;
};

struct list_family {
	/* How many words are in use, and a bit for each list that has had an entry. */
	__u16 words, lists;
	/* Whether it has had any entry that is not a single host. */
	__u16 has_networks;
	/* With region_mask, this takes an address to its region. */
	__u16 region_shift;
	struct list_word word[LENGTH_WORDS];
};

struct list_head {
	__u64 seed;
	__u16 first_page, longest_chain;
	__u32 pages;
	__u64 region_mask;
	struct list_family family[2];
	/* For each word, those of its bits, in the order of place_of_bit. */
	struct list_length length[2 + LENGTH_WORDS][32];

	/* For the loader: the slots that were ever used, and how often an entry was removed. */
	__u32 used, removed;
	__u32 has_timed, padding;
	__u32 lasting[MAX_LISTS];
	__u64 unlisted_bans;
};

/* One page of the index. Only the first has a head. */
struct list_index {
	struct list_head head;
	__u32 region[2][INDEX_REGIONS];
};
_Static_assert(sizeof(struct list_index) <= sizeof(struct list_page), "both are values of a map");

/* Where a rule's bans are listed. */
struct ban_target {
	/* 0 for nowhere. */
	__u8 table;
	__u8 is_destination;
	/* For IPv4 and for IPv6. */
	__u8 bits[2];
};
