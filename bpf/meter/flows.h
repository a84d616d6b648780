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
	__u64 way;
	__u64 now;
	/* The slot is not the flow's yet. */
	bool claims;
};

enum search {
	FOUND,
	NO_ROOM,
	SEARCH_AGAIN
};

static __always_inline __u32 pick(__u32 hash, __u32 count)
{
	return (__u64)hash * count >> 32;
}

static __always_inline __u32 home_of(const struct rule *r, struct shape s, __u64 hash)
{
	return r->sets + SHARED_SET_UNITS + pick(hash >> 32, r->home_sets) * set_units(s);
}

/* A key has one choice in each half of the spill sets, so that the two never coincide. */
static __always_inline __u32 spill_of(const struct rule *r, struct shape s, __u64 hash, __u32 side)
{
	__u32 half = r->spill_sets / 2;

	hash = side ? mix(mix(hash)) : mix(hash);
	return r->sets + SHARED_SET_UNITS +
	       (r->home_sets + side * half + pick(hash >> 32, half)) * set_units(s);
}

static __always_inline enum search take_way(struct place *at, struct shape s, __u64 way)
{
	at->way = way;
	at->slot = slot_at(at->at.set, s, way);
	at->tag = &at->at.set->tag[way];
	return FOUND;
}

/* Starts reading a set, and moves the packet's time up to the set's. */
static __always_inline bool open_set(const struct rule *r, struct visit *v, __u32 address,
				     struct view *view, struct place *at)
{
	if (!begin_reading(view, address))
		return false;
	if (is_held(view) && !(v->request & MAY_BORROW)) {
		v->held = view->version;
		return false;
	}
	if (unlikely(edit_of(view->set) != r->edit)) {
		v->outdated = address;
		return false;
	}
	if (unlikely(view->set->clock > at->now))
		at->now = view->set->clock;
	return true;
}

static __always_inline bool find_key(struct place *at, struct view v, struct shape s,
				     const struct key *k)
{
	/* Else the compiler keeps what it derives from these on the stack. */
	barrier_var(v.set);
	barrier_var(s.key_words);
	barrier_var(s.buckets);
#pragma nounroll
	for (__u64 way = 0; way < WAYS; way++) {
		if (holds_key(slot_at(v.set, s, way), &v.set->tag[way], s, k)) {
			at->at = v;
			take_way(at, s, way);
			return true;
		}
	}
	return false;
}

/* A bit for each free slot. Branches here would be mispredicted under a flood. */
static __always_inline __u64 free_ways(struct set *set, struct shape s, __u64 now)
{
	__u64 taken = 0;

	/* Else the compiler keeps what it derives from these on the stack. */
	if (!__builtin_constant_p(s.buckets)) {
		barrier_var(s.buckets);
		barrier_var(s.key_words);
	}
#pragma unroll
	for (__u64 way = 0; way < WAYS; way++) {
		const struct bucket *slot = slot_at(set, s, way);
		__u64 filling = (now - slot[0].full_at) | (now - slot[s.buckets >> 1 & 1].full_at);

		if (s.buckets > 2 && uses(USES_BANS))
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

static __always_inline enum search claim(struct place *at, struct shape s, __u64 free)
{
	at->claims = true;
	return take_way(at, s, first_way(free));
}

static __always_inline enum search search_spill(const struct rule *r, struct visit *v,
						struct shape s, const struct key *k,
						struct place *at)
{
	struct view left, right;
	__u64 hash = hash_of(k, s);

	if (!open_set(r, v, spill_of(r, s, hash, 0), &left, at) ||
	    !open_set(r, v, spill_of(r, s, hash, 1), &right, at))
		return SEARCH_AGAIN;
	if (find_key(at, left, s, k) || find_key(at, right, s, k))
		return FOUND;
	/* The flow's slot may have just changed hands, at a later time than this packet's. */
	if (!unchanged(&left) || !unchanged(&right))
		return SEARCH_AGAIN;

	__u64 free = free_ways(at->home.set, s, at->now);

	if (free)
		return claim(at, s, free);
	__u64 free_right = free_ways(right.set, s, at->now);

	free = free_ways(left.set, s, at->now);
	at->at = left;
	if (count_ways(free_right) > count_ways(free)) {
		at->at = right;
		free = free_right;
	}
	if (free)
		return claim(at, s, free);
	return unchanged(&at->home) ? NO_ROOM : SEARCH_AGAIN;
}

/* Goes on from an open home set. A shape without key words has the one slot of a shared set. */
static __always_inline enum search search(const struct rule *r, struct visit *v, struct shape s,
					  const struct key *k, struct place *at)
{
	at->at = at->home;
	if (!s.key_words)
		return take_way(at, s, 0);
	if (find_key(at, at->home, s, k))
		return FOUND;
	__u64 free = free_ways(at->home.set, s, at->now);

	if (likely(free && at->now >= at->home.set->spill_until))
		return claim(at, s, free);
	return search_spill(r, v, s, k, at);
}

static __always_inline bool is_spilled(const struct place *at)
{
	return at->at.address != at->home.address;
}

static __always_inline bool place_unchanged(const struct place *at)
{
	return unchanged(&at->home) && (!is_spilled(at) || unchanged(&at->at));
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

static __always_inline void unlock_place(const struct place *at, struct shape s)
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
