/* SPDX-License-Identifier: MIT */
/* The flow table: finds the slot that holds a flow's buckets, or a free one.
 *
 * A key hashes to one home set, in a table small enough to stay in cache, and to two spill sets in
 * a large one. Those are read only when the home set is full or has flows spilled from it. Every
 * write for a key locks its home set, so no key ever holds two buckets. */
#pragma once

#include "edit.h"
#include "packet.h"

struct key {
	__u64 word[MAX_KEY_WORDS];
	__u64 hash;
	__u16 family;
};

struct place {
	struct view home;
	/* The set of the slot: the home set again, unless spilled. */
	struct view at;
	__u64 way;
	__u64 now;
	bool spilled;
	/* The slot is not the flow's yet. */
	bool claims;
};

enum search {
	FOUND,
	NO_ROOM,
	SEARCH_AGAIN
};

static __always_inline __u64 mix(__u64 hash)
{
	return (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
}

/* Pair-multiply-shift is universal: without the seed, no sender can aim keys at one set. */
static __always_inline bool cut_key(const struct packet *p, const struct key_layout *layout,
				    struct shape s, struct key *k)
{
	__u64 is_ipv6 = p->family >> 1 & 1, sum = 0;

#pragma unroll
	for (__u64 i = 0; i < MAX_KEY_WORDS; i++) {
		k->word[i] = 0;
		if (i >= s.key_words)
			continue;
		__u64 field = layout->field[i];

		if (unlikely(field >= FIELD_COUNT))
			return false;
		__u64 word = p->field[field] & layout->mask[i][is_ipv6];

		k->word[i] = word;
		sum += ((__u32)word + config.hash_seed[i][0]) *
		       ((word >> 32) + config.hash_seed[i][1]);
	}
	k->hash = mix(sum);
	k->family = layout->has_family ? p->family : FAMILY_OTHER;
	return true;
}

static __always_inline __u32 pick(__u32 hash, __u32 count)
{
	return (__u64)hash * count >> 32;
}

/* Starts reading a set, and moves the packet's time up to the set's. */
static __always_inline bool open_set(const struct rule *r, __u32 address, struct shape s,
				     bool may_call, struct view *v, __u64 *now)
{
	if (!begin_reading(v, address))
		return false;
	if (unlikely(v->set->edit != r->edit)) {
		if (may_call)
			catch_up(r, address, s.buckets, s.key_words);
		return false;
	}
	if (unlikely(v->set->clock > *now))
		*now = v->set->clock;
	return true;
}

static __always_inline bool holds_key(struct set *set, struct shape s, __u64 way,
				      const struct key *k)
{
	const __u64 *stored = key_in(slot_at(set, s, way), s);

	if (stored[0] != k->word[0])
		return false;
	__u64 differs = (set->tag[way] & TAG_FAMILY_MASK) ^ k->family;

#pragma unroll
	for (__u64 i = 1; i < MAX_KEY_WORDS; i++)
		if (i < s.key_words)
			differs |= stored[i] ^ k->word[i];
	return likely(!differs);
}

static __always_inline bool find_key(struct set *set, struct shape s, const struct key *k,
				     __u64 *way)
{
#pragma unroll
	for (__u64 i = 0; i < WAYS; i++) {
		if (holds_key(set, s, i, k)) {
			*way = i;
			return true;
		}
	}
	return false;
}

/* A bit for each free slot. Branches here would be mispredicted under a flood. */
static __always_inline __u64 free_ways(struct set *set, struct shape s, __u64 now)
{
	__u64 taken = 0;

#pragma unroll
	for (__u64 way = 0; way < WAYS; way++) {
		const struct bucket *slot = slot_at(set, s, way);
		__u64 filling = (now - slot[0].full_at) | (now - slot[s.buckets >> 1 & 1].full_at);

		filling >>= 63;
		barrier_var(filling);
		taken |= filling << way;
	}
	return taken ^ 0xf;
}

/* The lowest bit and the number of bits of a four-bit mask, from tables held in constants. */
static __always_inline __u64 first_way(__u64 ways)
{
	return 0x12131210ULL >> 2 * ways & 3;
}

static __always_inline __u64 count_ways(__u64 ways)
{
	return 0x4332322132212110ULL >> 4 * ways & 7;
}

static __always_inline enum search claim(struct place *at, __u64 free)
{
	at->claims = true;
	at->way = first_way(free);
	return FOUND;
}

static __always_inline enum search search_spill(const struct rule *r, struct shape s, bool may_call,
						const struct key *k, struct place *at)
{
	/* One choice in each half, so that the two never coincide. */
	__u64 hash = mix(k->hash);
	__u32 half = r->spill_sets / 2, start = r->sets + SHARED_SET_UNITS;
	__u32 left = start + (r->home_sets + pick(hash >> 32, half)) * set_units(s);
	__u32 right = start + (r->home_sets + half + pick(mix(hash) >> 32, half)) * set_units(s);
	struct view other;

	if (!open_set(r, left, s, may_call, &at->at, &at->now) ||
	    !open_set(r, right, s, may_call, &other, &at->now))
		return SEARCH_AGAIN;
	at->spilled = true;
	if (find_key(at->at.set, s, k, &at->way))
		return FOUND;
	if (find_key(other.set, s, k, &at->way)) {
		at->at = other;
		return FOUND;
	}
	/* The flow's slot may have just changed hands, at a later time than this packet's. */
	if (!unchanged(&at->at) || !unchanged(&other))
		return SEARCH_AGAIN;

	__u64 free = free_ways(at->home.set, s, at->now);

	if (free) {
		at->spilled = false;
		at->at = at->home;
		return claim(at, free);
	}
	__u64 free_right = free_ways(other.set, s, at->now);

	free = free_ways(at->at.set, s, at->now);
	if (count_ways(free_right) > count_ways(free)) {
		at->at = other;
		free = free_right;
	}
	if (free)
		return claim(at, free);
	return unchanged(&at->home) ? NO_ROOM : SEARCH_AGAIN;
}

/* A shape without key words asks for the rule's shared set. */
static __always_inline enum search search(const struct rule *r, struct shape s, bool may_call,
					  const struct key *k, struct place *at)
{
	__u32 address = r->sets;

	if (s.key_words)
		address += SHARED_SET_UNITS + pick(k->hash >> 32, r->home_sets) * set_units(s);
	if (!open_set(r, address, s, may_call, &at->home, &at->now))
		return SEARCH_AGAIN;
	at->at = at->home;
	if (!s.key_words || find_key(at->home.set, s, k, &at->way))
		return FOUND;
	__u64 free = free_ways(at->home.set, s, at->now);

	if (likely(free && at->now >= at->home.set->spill_until))
		return claim(at, free);
	return search_spill(r, s, may_call, k, at);
}

static __always_inline bool place_unchanged(const struct place *at)
{
	return unchanged(&at->home) && (!at->spilled || unchanged(&at->at));
}

/* Neither lock is waited for, so CPUs cannot deadlock. */
static __always_inline bool lock_place(const struct place *at)
{
	if (!lock(&at->home))
		return false;
	if (!at->spilled || lock(&at->at))
		return true;
	unlock(&at->home);
	return false;
}

/* The slot's buckets are full, so they need no reset. */
static __always_inline void take_slot(const struct place *at, struct shape s, const struct key *k)
{
	__u64 *stored = key_in(slot_at(at->at.set, s, at->way), s);

	at->at.set->tag[at->way] = k->family;
#pragma unroll
	for (__u64 i = 0; i < MAX_KEY_WORDS; i++)
		if (i < s.key_words)
			stored[i] = k->word[i];
}

static __always_inline void unlock_place(const struct place *at, struct shape s)
{
	if (at->spilled) {
		__u64 full_at = slot_full_at(slot_at(at->at.set, s, at->way), s);

		if (full_at > at->home.set->spill_until)
			at->home.set->spill_until = full_at;
		at->at.set->clock = at->now;
		unlock(&at->at);
	}
	at->home.set->clock = at->now;
	unlock(&at->home);
}
