/* SPDX-License-Identifier: MIT */
/* The part of layout.h that is for fair shares. */
#pragma once

#include <linux/types.h>

enum fair_constant {
	/* Logarithms are counted in steps, of which this many make a doubling. */
	OCTAVE_BITS = 12,
	OCTAVE = 1 << OCTAVE_BITS,
	/* The height of the usage of a sender that has all of the rate. */
	HEIGHT_OF_RATE = 128 * OCTAVE,
	/* Keeps the logarithm of a token's time above zero. */
	PACE_BIAS = 32 * OCTAVE,
	/* A credit is in units of about a microsecond, and a tick is about 67 ms. */
	CREDIT_SHIFT = 10,
	TICK_SHIFT = 26,
	/* A regular's time of last packet is up to this much too early. */
	REFRESH_TICKS = 4,

	/* A level's words are those of the source, by which regulars are known, and then its keys'.
	 */
	SOURCE_WORDS = 2,
	MAX_SENDER_WORDS = 24,
	ROW_CELLS = 64,
	SKETCH_BLOCKS = 1024,
	REGULAR_WAYS = 8,
	/* A level's state is the sketch, and with remember a head and the sets. These are in units.
	 */
	SKETCH_UNITS = SKETCH_BLOCKS * 16,
	FIRST_REGULAR_SET = SKETCH_UNITS + 2,
	SET_PAIR_UNITS = 6,

	/* A tag is a hash of the source with these in its lowest bits, or 0. */
	TAG_REGULAR = 1 << 0,
	TAG_TAKEN = 1 << 1,
	SECOND_CHOICE = 0x2c1b3c6d,

	/* The key has another word. */
	WORD_GOES_ON = 1 << 0,
	WORD_IS_LAST = 1 << 1,
};

/* A rule's part in fair shares. */
struct fairness {
	/* With keys: the heap address of its state, and where in the table its words are. */
	__u32 state;
	__u32 words;
	__u32 regular_sets;
	/* In ticks. */
	__u32 remember;
	/* With keys, a token's height. With children, the logarithm of a token's nanoseconds at
	 * twice the rate, plus that of the least weight, plus PACE_BIAS. */
	__u32 token;
	/* With keys: turns nanoseconds into steps of height. */
	__u8 clock_shift;
	/* With children: how often their shares halve from a calm bucket to an empty one. */
	__u8 halvings;

	/* As a child of a fair group: the logarithm of its weight, the heap address of the time
	 * up to which it has paid, and how far ahead that may be. */
	__u16 weight;
	__u32 due;
	__u32 credit;
};
_Static_assert(sizeof(struct fairness) == 32, "fairness");

/* One word of a sender's key is a field under a mask. */
struct sender_word {
	/* For IPv4 and for IPv6. The salt keeps equal words of different keys apart. */
	__u64 mask[2];
	__u16 salt[2];
	__u8 field;
	__u8 flags;
	/* In an address's last word: 1, plus the number of later keys that are networks round it.
	 */
	__u8 networks;
	/* In the first word of all: how many keys are addresses or networks. */
	__u8 addresses;
};
_Static_assert(sizeof(struct sender_word) == 24, "sender_word");

struct sketch_block {
	__u32 row[2][ROW_CELLS];
};
_Static_assert(sizeof(struct sketch_block) == 512, "sketch_block");

struct regulars_head {
	/* The first tick after the latest shortage. */
	__u64 calm_since;
};
_Static_assert(sizeof(struct regulars_head) == 8, "regulars_head");

/* Two sets are interleaved, one unit apart, so that their tags fill a cache line. */
struct regular_set {
	__u32 tag[REGULAR_WAYS];
	__u32 neighbours_tag[REGULAR_WAYS];
	/* In ticks: a regular's last packet, or a visitor's first. */
	__u32 seen[REGULAR_WAYS];
	__u32 neighbours_seen[REGULAR_WAYS];
	__u32 usage[REGULAR_WAYS];
};
_Static_assert(sizeof(struct regular_set) == 160, "regular_set");
