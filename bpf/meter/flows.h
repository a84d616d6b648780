/* SPDX-License-Identifier: MIT */
/* The flow table: finds the slot that holds a flow's buckets, or a free one.
 *
 * A key hashes to one home set, in a table small enough to stay in cache, and to two spill sets in
 * a large one. Those are read only when the home set is full or has flows spilled from it. Every
 * write for a key locks its home set, so no key ever holds two buckets. */
#pragma once

#include "meter/answer.h"
#include "packet/key.h"

/* A flow's slot, and the sets that were read to find it. */
struct place {
	struct view home;
	/* The set of the slot: the home set again, unless spilled. */
	struct view at;
	struct bucket *slot;
	__u16 *tag;
	__u64 now;
	/* The slot is not the flow's yet. */
	bool claims;
};

static __always_inline __u32 pick(__u32 hash, __u32 count)
{
	return (__u64)hash * count >> 32;
}

static __always_inline __u32 home_of(const struct rule *r, struct slot_size s, __u64 hash)
{
	return r->sets + SHARED_SET_UNITS + pick(hash >> 32, r->home_sets) * set_units(s);
}

/* A key has one choice in each half of the spill sets, so that the two never coincide. */
static __always_inline __u32 spill_of(const struct rule *r, struct slot_size s, __u64 hash,
				      __u32 side)
{
	__u32 half = r->spill_sets / 2;

	hash = side ? mix(mix(hash)) : mix(hash);
	return r->sets + SHARED_SET_UNITS +
	       (r->home_sets + side * half + pick(hash >> 32, half)) * set_units(s);
}

static __always_inline bool take_way(struct place *at, struct slot_size s, __u64 way)
{
	at->slot = slot_at(at->at.set, s, way);
	at->tag = &at->at.set->tag[way];
	return true;
}

/* A bit for each free slot. Branches here would be mispredicted under a flood. */
static __always_inline __u64 free_ways(struct set *set, struct slot_size s, __u64 now)
{
	__u64 taken = 0;

#pragma unroll
	for (__u64 way = 0; way < WAYS; way++) {
		const struct bucket *slot = slot_at(set, s, way);
		__u64 filling = (now - slot[0].full_at) | (now - slot[s.buckets >> 1 & 1].full_at);

		if (s.buckets > 2)
			filling |= now - slot[2].full_at;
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

static __always_inline bool is_spilled(const struct place *at)
{
	return at->at.address != at->home.address;
}

static __always_inline bool place_unchanged(const struct place *at)
{
	return unchanged(&at->home) && (!is_spilled(at) || unchanged(&at->at));
}

static __always_inline __u32 if_unchanged(const struct place *at, __u32 answer)
{
	return place_unchanged(at) ? answer : UNDECIDED | COLLIDED;
}

/* Neither lock is waited for, so CPUs cannot deadlock. */
static __always_inline bool lock_place(const struct place *at)
{
	if (!lock(&at->home))
		return false;
	if (!is_spilled(at) || lock(&at->at))
		return true;
	unlock(&at->home);
	return false;
}

/* Locks the place, and makes its slot the flow's. */
static __always_inline bool occupy_place(const struct place *at, struct slot_size s,
					 const struct key *k)
{
	if (unlikely(!lock_place(at)))
		return false;
	if (at->claims)
		store_key(at->slot, at->tag, s, k);
	return true;
}

static __always_inline void unlock_place(const struct place *at, struct slot_size s)
{
	if (is_spilled(at)) {
		__u64 full_at = slot_full_at(at->slot, s);

		if (full_at > at->home.set->spill_until)
			at->home.set->spill_until = full_at;
		at->at.set->clock = at->now;
		unlock(&at->at);
	}
	at->home.set->clock = at->now;
	unlock(&at->home);
}
