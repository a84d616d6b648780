/* SPDX-License-Identifier: MIT */
/* fair with keys. A count-min sketch holds the usage of each address, network and port, and a
 * stranger passes while the heaviest of its own is within the share. A regular has a cell to
 * itself. An odd packet is judged as if the bucket were emptier. */
#pragma once

#include "packet/key.h"
#include "fair/looks.h"
#include "fair/regulars.h"
#include "fair/usage.h"
#include "packet/wire.h"

enum {
	/* An address that is this many octaves below the share excuses one above it by its network
	 * or its port. So the quiet neighbours of a flood are the last of them to be refused. */
	LEEWAY = 32,
	/* Ahead of strangers, one regular may take a third of the rate. */
	REGULAR_HANDICAP = OCTAVE * 1585 / 1000,
	/* Its usage fades faster by so many octaves, so that it cannot take that in one burst. */
	REGULAR_HASTE = 2,
	/* A sender whose share is less than a packet may save up for this many. */
	SAVED_PAUSES = 2,
	/* Among forged sources, a key that has passed so many octaves of packets is not yet heavy.
	 */
	FORGED_NOISE = 3 * OCTAVE,
};

static __always_inline const struct sender_word *words_of(const struct rule *r)
{
	__u64 offset = r->fair.words;

	return likely(in_table(&offset)) ? table_at(offset) : NULL;
}

static __always_inline const struct sender_word *word_at(const struct sender_word *words, __u64 i)
{
	/* Else the compiler starts a loop one word before the table. */
	barrier_var(i);
	return &words[SOURCE_WORDS + i];
}

/* Adds a word to the hash of a key, which starts at 0. */
static __always_inline __u64 hash_word(const struct packet *p, const struct sender_word *how,
				       __u64 hash, __u64 seed)
{
	__u64 field = how->field, family = p->family / FAMILY_IPV6 % 2;

	if (unlikely(field >= FIELD_COUNT))
		return 0;
	return mix(((p->field[field] & how->mask[family]) ^ hash) * seed + how->salt[family]);
}

static __always_inline bool remembers(const struct rule *r)
{
	return relies_on(USES_REGULARS) && r->fair.regular_sets;
}

static __always_inline __u64 hash_of_source(const struct rule *r, const struct sender_word *words,
					    const struct packet *p)
{
	const struct regulars_head *head = remembers(r) ? head_of(r) : NULL;
	__u64 seed = NAME_SEED ^ (head ? head->seed_change : 0);
	__u64 hash = hash_word(p, &words[0], 0, seed);

	return words[0].flags & WORD_GOES_ON ? hash_word(p, &words[1], hash, seed) : hash;
}

struct cells {
	__u32 *one, *other;
};

/* A key's two cells lie in one block, which takes one look-up. */
static __always_inline bool find_cells(const struct rule *r, __u64 hash, struct cells *c)
{
	const __u64 units = sizeof(struct sketch_block) / UNIT_BYTES;
	struct sketch_block *block = heap_at(r->fair.state + (hash >> 52) % SKETCH_BLOCKS * units);

	if (unlikely(!block))
		return false;
	c->one = &block->row[0][(hash >> 40) % ROW_CELLS];
	c->other = &block->row[1][(hash >> 46) % ROW_CELLS];
	return true;
}

static __always_inline __u64 height_of_key(const struct cells *c, __u32 clock)
{
	return at_most(height_in(*c->one, clock), height_in(*c->other, clock));
}

static __always_inline __u64 height_of_packet(const struct rule *r, const struct packet *p)
{
	return r->fair.token +
	       (r->flags & RULE_COUNTS_BYTES || frames_merge() ? log_of(cost_of(r, p)) : 0);
}

static __always_inline __u64 strangers_share(const struct rule *r, __u64 drain)
{
	__u64 way = remembers(r) ? along(drain, DRAIN_CALM, DRAIN_RESERVE) :
				   along(drain, DRAIN_CALM, DRAIN_LAST_RESERVE);

	return share_at(way);
}

static __always_inline __u32 regulars_clock(const struct rule *r, const struct packet *p)
{
	return p->now >> (r->fair.clock_shift - REGULAR_HASTE);
}

/* spare is the most that the packet's addresses can lie below the share, in all. It narrows with
 * each, since a network is as heavy as any host in it. So a flood is refused after a key or two. */
static __always_inline bool stranger_is_over(const struct rule *r, const struct sender_word *words,
					     const struct packet *p, __u64 share)
{
	__u64 most = above(share, height_of_packet(r, p)), below = most;
	__u64 spare = words->addresses * most, hash = 0, heaviest = 0;
	struct cells cells;

#pragma nounroll
	for (__u64 i = 0; i < MAX_SENDER_WORDS; i++) {
		const struct sender_word *how = word_at(words, i);

		hash = hash_word(p, how, hash, setting(hash_seed[0][0]));
		if (how->flags & WORD_GOES_ON)
			continue;
		if (!find_cells(r, hash, &cells))
			return false;
		__u64 height = height_of_key(&cells, p->now >> r->fair.clock_shift);

		hash = 0;
		heaviest = at_least(heaviest, height);
		if (how->networks) {
			__u64 less = above(below, above(share, height));

			spare -= how->networks * less;
			below = how->networks > 1 ? below - less : most;
		}
		if (heaviest >= share + spare / LEEWAY)
			return true;
		if (how->flags & WORD_IS_LAST)
			break;
	}
	return false;
}

static __always_inline bool regular_is_over(const struct rule *r, const struct packet *p,
					    __u32 usage, __u64 felt)
{
	/* A little oddness may be luck. The rest counts threefold, or a flood in the regulars'
	 * names would be held back only at a drain where no stranger passes. */
	__u64 drain = p->drain + 3 * above(felt, p->drain + (p->drain - DRAIN_CALM) / 4);
	__u64 ahead = share_at(along(drain, DRAIN_CROWDED, DRAIN_EMPTY));

	return height_in(usage, regulars_clock(r, p)) >=
	       at_least(strangers_share(r, felt), above(ahead, REGULAR_HANDICAP));
}

static __always_inline bool is_beyond_strangers(const struct rule *r, const struct packet *p,
						__u64 felt)
{
	return remembers(r) ? felt >= DRAIN_RESERVE || p->drain >= DRAIN_USUAL_RESERVE :
			      felt >= DRAIN_LAST_RESERVE;
}

/* Among forged sources, one that is back may use as much as all of them, and reach deeper. Where
 * looks tell the flood apart, that must count for less than one trait, as forgers repeat too. */
static __always_inline __u64 callers_share(const struct rule *r, const struct packet *p,
					   const struct newcomers_head *head, __u64 felt)
{
	__u64 quarters = flood_stands_out(head) ? 5 : 7;

	if (remembers(r) && felt >= DRAIN_CALM + (DRAIN_RESERVE - DRAIN_CALM) / 4 * quarters)
		return 0;
	return height_in(head->first_timers, p->now >> r->fair.clock_shift);
}

static __always_inline bool sender_is_over(const struct rule *r, const struct packet *p)
{
	const struct newcomers_head *head = likely(r->fair.newcomers) ? newcomers_of(r) : NULL;
	const __u64 felt = head && remembers(r) ? felt_drain(r, head, p) : p->drain;
	const struct sender_word *words = words_of(r);
	__u64 share = 0;

	if (unlikely(!words))
		return false;
	if (likely(head)) {
		__u64 hash = hash_of_source(r, words, p);
		struct seat seat;
		bool is_known = remembers(r) &&
				unlikely(find_source(r, hash, p->traits[TRAIT_TTL], &seat)) &&
				is_remembered(r, &seat, tick_of(p->now));

		if (is_known && is_regular(&seat))
			return regular_is_over(r, p, seat.set->usage[seat.way], felt);
		if (unlikely(remembers(r) && p->drain >= DRAIN_CROWDED))
			return true;
		bool is_back = meet_caller(r, head, hash, p->now) || is_known;

		if (unlikely(is_back && seem_forged(head)))
			share = callers_share(r, p, head, felt);
		else if (likely(is_beyond_strangers(r, p, felt)))
			return true;
		/* A first-timer is no part of a flood that repeats its sources and stands out. */
		else if (!seem_forged(head) && (is_back || !flood_stands_out(head)))
			share = 0;
		/* Looks alone judge a clearly odd one. So its flood settles where a test above
		 * refuses it, which is the cheapest way. */
		else if (felt > p->drain + (p->drain - DRAIN_CALM) / 2)
			return false;
		else
			share = height_of_packet(r, p) + FORGED_NOISE;
	}
	share = at_least(share, strangers_share(r, felt));
	return !share || stranger_is_over(r, words, p, share);
}

/* A sender whose share is less than a packet has to pause after each. One that has paused for
 * longer is let off as much. Only the cells that were too low are raised. */
__noinline __s32 charge_key(const struct rule *r, const struct packet *p, __u64 hash, __u16 dice)
{
	struct cells cells;

	if (!r || !p || !find_cells(r, hash, &cells))
		return 0;
	__u32 clock = p->now >> r->fair.clock_shift;
	__u64 height = height_of_key(&cells, clock), packet = height_of_packet(r, p);
	__u64 share = strangers_share(r, p->drain);

	if (height)
		packet -= at_most(above(share, height), SAVED_PAUSES * above(packet, share));
	height = heights_added(height, packet, dice);
	if (height_in(*cells.one, clock) < height)
		*cells.one = clock + height;
	if (height_in(*cells.other, clock) < height)
		*cells.other = clock + height;
	return 0;
}

__noinline __s32 charge_stranger(const struct rule *r, const struct packet *p)
{
	const struct sender_word *words = r && p ? words_of(r) : NULL;

	if (!words)
		return 0;
	__u16 dice = bpf_get_prandom_u32();
	__u64 hash = 0;

#pragma nounroll
	for (__u64 i = 0; i < MAX_SENDER_WORDS; i++) {
		const struct sender_word *how = word_at(words, i);

		hash = hash_word(p, how, hash, setting(hash_seed[0][0]));
		if (how->flags & WORD_GOES_ON)
			continue;
		charge_key(r, p, hash, dice);
		hash = 0;
		if (how->flags & WORD_IS_LAST)
			break;
	}
	return 0;
}

static __always_inline void add_usage(__u32 *usage, __u32 clock, __u64 packet)
{
	__u32 cell = clock + heights_added(height_in(*usage, clock), packet, bpf_get_prandom_u32());

	if (*usage != cell)
		*usage = cell;
}

__noinline __s32 charge_caller(const struct rule *r, const struct packet *p, __u64 hash)
{
	if (!r || !p || enter_caller(r, hash, p->now) & CALLER_IS_BACK)
		return 0;
	struct newcomers_head *head = newcomers_of(r);

	if (head)
		add_usage(&head->first_timers, p->now >> r->fair.clock_shift,
			  height_of_packet(r, p));
	return 0;
}

/* Notes a packet that has passed a level that remembers, and returns whether it was a regular's. */
static __always_inline bool note_source(const struct rule *r, const struct packet *p, __u64 hash)
{
	__u8 ttl = p->traits[TRAIT_TTL];
	struct seat seat;

	fetch_source(r, hash);
	if (!find_source(r, hash, ttl, &seat)) {
		if (p->drain <= DRAIN_RESTFUL)
			note_first_visit(r, hash, seat.name, ttl, p->now);
		return false;
	}
	if (!is_regular(&seat) || !is_remembered(r, &seat, tick_of(p->now))) {
		if (p->drain <= DRAIN_RESTFUL)
			note_next_visit(r, &seat, ttl, p->now);
		return false;
	}
	note_return(r, &seat, p, ttl);
	if (p->drain > DRAIN_CALM)
		add_usage(&seat.set->usage[seat.way], regulars_clock(r, p),
			  height_of_packet(r, p) + REGULAR_HASTE * OCTAVE);
	return true;
}

static __always_inline void charge_sender(const struct rule *r, const struct packet *p)
{
	if (!remembers(r)) {
		if (p->drain <= DRAIN_CALM)
			return;
	} else if (p->drain <= DRAIN_CALM) {
		sample_calm(r, p);
	} else {
		note_shortage(r, p->now);
	}
	const struct sender_word *words = words_of(r);

	if (unlikely(!words))
		return;
	__u64 hash = hash_of_source(r, words, p);

	if ((remembers(r) && note_source(r, p, hash)) || p->drain <= DRAIN_CALM)
		return;
	if (r->fair.newcomers)
		charge_caller(r, p, hash);
	charge_stranger(r, p);
}
