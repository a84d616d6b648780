/* SPDX-License-Identifier: MIT */
/* The part of layout.h that is for fair shares. */
#pragma once

#include <linux/types.h>

enum fair_constant {
	/* Logarithms are in fixed point, in which this much is a doubling. */
	OCTAVE_BITS = 12,
	OCTAVE = 1 << OCTAVE_BITS,
	/* The height of the usage of a sender that has all of the rate. */
	HEIGHT_OF_RATE = 128 * OCTAVE,
	/* Keeps the logarithm of a token's time above zero. */
	PACE_BIAS = 32 * OCTAVE,
	/* A tick is about 67 ms. */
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

	TRAIT_TTL = 0,
	TRAIT_SIZE,
	TRAIT_FLAGS,
	TRAIT_SPORT,
	TRAIT_SERVICE,
	TRAIT_FIRST,
	TRAIT_NEXT = TRAIT_FIRST + 2,
	TRAIT_LAST = TRAIT_NEXT + 3,
	TRAITS = TRAIT_LAST + 3,
	SEVERAL_LEARNERS = 1,
	/* How many values of one trait are told apart, and how many samples make a round. */
	TRAIT_CELLS = 256,
	/* What one sample adds to a tally, which leaves room for fractions as that fades. */
	SAMPLE_WEIGHT = 16,
	MOST_USUAL = 1 << 30,
	/* What is usual halves so many times in the time of remember. */
	USUAL_HALVINGS = 4,
	CALLER_PAIR_BITS = 14,
	/* A level's state for newcomers is a head and the callers, and with remember the columns
	 * and room to align the table of oddness. These are in units. */
	FIRST_CALLER = 4,
	FIRST_COLUMN = FIRST_CALLER + (1 << CALLER_PAIR_BITS) / 4,
	ODDNESS_ROOM = FIRST_COLUMN + TRAIT_CELLS * 4,
	NEWCOMERS_UNITS = ODDNESS_ROOM + TRAIT_CELLS,

	/* A tag is a hash of the source with these in its lowest bits, or 0. */
	TAG_REGULAR = 1 << 0,
	TAG_TAKEN = 1 << 1,
	SECOND_CHOICE = 0x2c1b3c6d,
	/* Names are the same on every host, so that hosts can share their regulars. The hook's
	 * secret seed picks their places. */
	NAME_SEED = 0x6b43a9b5,

	/* The key has another word. */
	WORD_GOES_ON = 1 << 0,
	WORD_IS_LAST = 1 << 1,
};

enum drain {
	DRAIN_EMPTY = 1 << 16,
	/* Up to here, a source's packets count towards being a regular. */
	DRAIN_RESTFUL = DRAIN_EMPTY / 16,
	/* Up to here, nobody is refused or charged a share. */
	DRAIN_CALM = DRAIN_EMPTY / 4,
	/* From here, strangers get nothing: in a bucket that remembers, and in one that does not.
	 */
	DRAIN_RESERVE = DRAIN_EMPTY / 16 * 9,
	DRAIN_LAST_RESERVE = DRAIN_EMPTY / 8 * 7,
	/* The same for strangers that look more usual than the rest. */
	DRAIN_USUAL_RESERVE = DRAIN_EMPTY / 16 * 11,
	/* From here, the regulars' own share falls. */
	DRAIN_CROWDED = DRAIN_EMPTY / 4 * 3,
};

/* A level that shares among senders. */
struct fairness {
	/* The heap address of its state, and where in the table its words are. */
	__u32 state;
	__u32 words;
	__u32 regular_sets;
	/* In ticks. */
	__u32 remember;
	/* A token's height. */
	__u32 token;
	/* Turns nanoseconds into height. */
	__u32 clock_shift;
	/* Heap addresses: with src, of its state for newcomers; and with remember, of a byte for
	 * each place among the regulars, which holds that source's TTL or 0 for any. */
	__u32 newcomers;
	__u32 ttls;
	/* In any rule: newcomers of the level that remembers, among itself and its groups; or 0, or
	 * SEVERAL_LEARNERS. */
	__u32 learner;
};

/* Nanoseconds become a drain by this shift to the right, and then this factor in 65,536ths. */
struct scale {
	__u32 shift;
	__u32 factor;
};

/* A group that shares among its children. But for the two on calm, these are logarithms. */
struct family_head {
	/* The nanoseconds of a token at its rate, and the most that a packet costs, plus PACE_BIAS.
	 */
	__u32 pace;
	__u32 dearest;
	/* Shares apply from this drain on, and fall by the slope for a whole burst beyond it. */
	__u32 calm;
	__u32 slope;
	/* How far its own parent can slow it. */
	__u32 most_slowdown;
	/* A bucket that is full again within so many microseconds is calm, or 0 if none is. */
	__u32 calm_micros;
};

/* A rule or group under such a group. */
struct family_member {
	/* The heap address of its account, or 0. */
	__u32 account;
	/* The logarithm of its share of a calm bucket, as a multiple of the group's rate. */
	__u32 weight;
	/* How far it may pay ahead, and what turns that time into a drain. */
	__u64 advance;
	struct scale pressure;
};

/* The time up to which a child has paid, and the logarithm of how far its share was last below its
 * own rate. Layout 2 kept another figure between the two. */
struct account {
	__u64 paid_until;
	__u32 padding;
	__u32 slowdown;
	__u64 leaves_line_at;
};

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
	/* The bits in which the seed of the names differs from NAME_SEED. Layout 2 named regulars
	 * by the hook's seed, and they keep those names. */
	__u64 seed_change;
};
_Static_assert(sizeof(struct regulars_head) == 16, "regulars_head");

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

struct newcomers_head {
	/* When a packet was last sampled, noted among the callers, and watched. */
	__u64 sampled_at, noted_at, watched_at;
	/* The number of the latest sample, and of the first that ends a round without a shortage.
	 */
	__u64 samples, learns_from;
	/* The sums of the latest samples from the table of oddness, added up. */
	__u32 oddness_sum;
	__u32 doubt;
	/* The usage of all sources that were not known, as if they were one. */
	__u32 first_timers;
	/* What is taken off a sum from the table of oddness. */
	__u32 allowance;
};
_Static_assert(sizeof(struct newcomers_head) == 56, "newcomers_head");

/* Samples: of calm times, of the last few rounds, and of this round. */
struct tally {
	__u32 usual;
	__u16 lately;
	__u16 round;
};

/* One cell of every trait. Each column has totals of its own, as its rounds end at their own times.
 */
struct column {
	struct tally trait[TRAITS];
	struct tally all;
	/* The tick at which what is usual was last halved. */
	__u32 faded_at;
	__u32 padding[3];
};
_Static_assert(sizeof(struct column) == 128, "column");

/* By trait and cell, how far a value's oddness lies above the least. */
struct oddness {
	__u8 of[16][TRAIT_CELLS];
};
