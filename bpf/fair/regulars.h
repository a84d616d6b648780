/* SPDX-License-Identifier: MIT */
/* The sources that a fair bucket remembers. Each has a second set, for when its first is half full.
 *
 * A source is a visitor from its first packet, and a regular if it is back a second later. The
 * first packets of a flood find the bucket full, so a visit before the latest shortage proves
 * nothing. A visitor takes only a free place or another visitor's, so no traffic evicts a regular.
 */
#pragma once

#include "fair/drain.h"
#include "layout/heap.h"

enum {
	PROBATION_TICKS = (1000000000 >> TICK_SHIFT) + 2,
	/* A visitor keeps its place for so long. */
	HOLD_TICKS = 2 * PROBATION_TICKS,
	NO_PLACE = 2 * REGULAR_WAYS,
};

static __always_inline __u32 tick_of(__u64 now)
{
	return now >> TICK_SHIFT;
}

/* Another CPU may have written a later tick. */
static __always_inline __u32 ticks_since(__u32 then, __u32 tick)
{
	__s32 age = tick - then;

	return age > 0 ? age : 0;
}

static __always_inline struct regulars_head *head_of(const struct rule *r)
{
	return heap_at(r->fair.state + SKETCH_UNITS);
}

/* The loader repeats this, to move the regulars into a table of another size. */
static __always_inline struct regular_set *set_of(const struct rule *r, __u32 name, bool is_second)
{
	__u64 set = (__u64)(is_second ? name * SECOND_CHOICE : name) * r->fair.regular_sets >> 32;

	return heap_at(r->fair.state + FIRST_REGULAR_SET + set / 2 * SET_PAIR_UNITS + set % 2);
}

struct seat {
	struct regular_set *set;
	__u64 way;
};

static __always_inline bool find_in(struct regular_set *set, __u32 tag, struct seat *seat)
{
	seat->set = set;
#pragma unroll
	for (seat->way = 0; seat->way < REGULAR_WAYS; seat->way++)
		if (set->tag[seat->way] == tag)
			return true;
	return false;
}

/* A set fills from its start, and no place is ever emptied. */
static __always_inline bool is_half_full(const struct regular_set *set)
{
	return set->tag[REGULAR_WAYS / 2 - 1];
}

static __always_inline bool find_tag(const struct rule *r, __u32 tag, struct seat *seat)
{
	struct regular_set *set = set_of(r, tag | TAG_REGULAR, false);

	if (unlikely(!set))
		return false;
	if (!find_in(set, tag, seat)) {
		set = is_half_full(set) ? set_of(r, tag | TAG_REGULAR, true) : NULL;
		if (!set || !find_in(set, tag, seat))
			return false;
	}
	/* Makes the ways one case for the verifier. */
	seat->way = (seat->way + *zero()) % REGULAR_WAYS;
	return true;
}

/* A name is a hash of the source, with TAG_REGULAR set. */
static __always_inline bool find_regular(const struct rule *r, __u32 name, __u32 tick,
					 struct seat *seat)
{
	return find_tag(r, name, seat) &&
	       ticks_since(seat->set->seen[seat->way], tick) <= r->fair.remember;
}

/* Returns the first free place, which is in the emptier set, or else the oldest visitor's, or
 * NO_PLACE. The lowest bit of a place is its set. */
__noinline __u32 find_room(const struct rule *r, __u32 name, __u32 tick)
{
	if (!r)
		return NO_PLACE;
	const struct regular_set *first = set_of(r, name, false);
	const struct regular_set *second =
		first && is_half_full(first) ? set_of(r, name, true) : first;
	__u64 oldest = HOLD_TICKS << 8 | NO_PLACE;

	if (!first || !second)
		return NO_PLACE;
#pragma nounroll
	for (__u64 place = 0; place < NO_PLACE; place++) {
		const struct regular_set *set = place % 2 ? second : first;
		__u64 tag = set->tag[place / 2], age = ticks_since(set->seen[place / 2], tick);

		if (!tag || age > r->fair.remember)
			return place;
		if (!(tag & TAG_REGULAR))
			oldest = at_least(oldest, age << 8 | place);
	}
	return oldest & 0xff;
}

__noinline __s32 note_visit(const struct rule *r, __u32 name, __u64 now)
{
	const struct regulars_head *head = r ? head_of(r) : NULL;
	__u32 tick = tick_of(now), visitor = name & ~TAG_REGULAR;
	struct seat seat;

	if (!head)
		return 0;
	if (find_tag(r, visitor, &seat)) {
		__u32 age = ticks_since(seat.set->seen[seat.way], tick);

		if (age <= r->fair.remember + HOLD_TICKS &&
		    head->calm_since + age <= now >> TICK_SHIFT) {
			if (age < PROBATION_TICKS)
				return 0;
			seat.set->tag[seat.way] = name;
		}
		seat.set->seen[seat.way] = tick;
		return 0;
	}
	/* A regular that has been forgotten starts again in its old place. */
	if (!find_tag(r, name, &seat)) {
		__u64 place = find_room(r, name, tick);

		seat = (struct seat){ set_of(r, name, place % 2), place / 2 % REGULAR_WAYS };
		if (place >= NO_PLACE || !seat.set)
			return 0;
	}
	seat.set->tag[seat.way] = visitor;
	seat.set->seen[seat.way] = tick;
	seat.set->usage[seat.way] = 0;
	return 0;
}

static __always_inline void note_shortage(const struct rule *r, __u64 now)
{
	struct regulars_head *head = head_of(r);

	if (head && head->calm_since <= now >> TICK_SHIFT)
		head->calm_since = (now >> TICK_SHIFT) + 1;
}

static __always_inline void note_return(const struct seat *seat, __u32 tick)
{
	if (ticks_since(seat->set->seen[seat->way], tick) >= REFRESH_TICKS)
		seat->set->seen[seat->way] = tick;
}
