/* SPDX-License-Identifier: MIT */
/* The sources that a fair bucket remembers. Each has a second set, for when its first is half full.
 *
 * A source is a visitor from its first packet, and a regular if it is back a second later. The
 * first packets of a flood find the bucket full, so a visit before the latest shortage proves
 * nothing. A visitor takes a free place or another visitor's. Only a source that has come back may
 * take a regular's, and only where there are no others. */
#pragma once

#include "fair/callers.h"

enum {
	PROBATION_TICKS = (1000000000 >> TICK_SHIFT) + 2,
	/* A source keeps its place for so long. */
	HOLD_TICKS = 2 * PROBATION_TICKS,
	/* How far a source's TTL may differ from the one that it is known by. */
	HOPS_ASTRAY = 2,
	/* A visitor is stale after this part of remember. */
	STALE_SHIFT = 3,

	/* A choice is one of a source's places. Its lowest bit is the set. */
	NO_CHOICE = 2 * REGULAR_WAYS,
	CHOICE_IS_A_REGULARS = 2 * NO_CHOICE,
};

static __always_inline struct regulars_head *head_of(const struct rule *r)
{
	return heap_at(r->fair.state + SKETCH_UNITS);
}

/* A name is a part of the source's hash, with TAG_REGULAR set. */
static __always_inline __u32 name_in(__u64 hash)
{
	return hash >> 32 | TAG_REGULAR | TAG_TAKEN;
}

/* The loader repeats these, to read the regulars and to put them into a table. */
static __always_inline __u64 number_of_set(const struct rule *r, __u32 name, bool is_second)
{
	name *= (__u32)setting(hash_seed[0][0]);
	return (__u64)(is_second ? name * SECOND_CHOICE : name) * r->fair.regular_sets >> 32;
}

static __always_inline struct regular_set *set_at(const struct rule *r, __u64 number)
{
	return heap_at(r->fair.state + FIRST_REGULAR_SET + number / 2 * SET_PAIR_UNITS +
		       number % 2);
}

struct seat {
	struct regular_set *set;
	__u64 number, way;
	__u32 name;
};

static __always_inline __u8 *ttl_at(const struct rule *r, const struct seat *seat)
{
	__u64 place = seat->number * REGULAR_WAYS + seat->way;

	barrier_var(place);
	__u8 *unit = heap_at(r->fair.ttls + place / UNIT_BYTES);

	return likely(unit) ? unit + place % UNIT_BYTES : NULL;
}

static __always_inline bool find_in(const struct rule *r, bool is_second, struct seat *seat)
{
	seat->number = number_of_set(r, seat->name, is_second);
	seat->set = set_at(r, seat->number);
	if (unlikely(!seat->set))
		return false;
#pragma unroll
	for (seat->way = 0; seat->way < REGULAR_WAYS; seat->way++)
		if ((seat->set->tag[seat->way] | TAG_REGULAR) == seat->name)
			return true;
	return false;
}

/* A set fills from its start, and no place is ever emptied. */
static __always_inline bool is_half_full(const struct regular_set *set)
{
	return set && set->tag[REGULAR_WAYS / 2 - 1];
}

static __always_inline bool find_name(const struct rule *r, struct seat *seat)
{
	if (!find_in(r, false, seat) && !(is_half_full(seat->set) && find_in(r, true, seat)))
		return false;
	/* Makes the ways one case for the verifier. */
	seat->way = (seat->way + *zero()) % REGULAR_WAYS;
	return true;
}

/* Finds a regular or a visitor, forgotten or not. An address that is known by another TTL goes by a
 * second name, so a forger cannot change that TTL, and a second route or system can earn a place.
 */
static __always_inline bool find_source(const struct rule *r, __u64 hash, __u8 ttl,
					struct seat *seat)
{
	seat->name = name_in(hash);
	if (!find_name(r, seat))
		return false;
	const __u8 *known = ttl_at(r, seat);

	if (likely(!known || (__u64)(*known - ttl + HOPS_ASTRAY) <= 2 * HOPS_ASTRAY || !*known))
		return true;
	seat->name += (ttl + 1U) * SECOND_CHOICE * 4;
	return find_name(r, seat);
}

/* Asks memory for all that a source's first set holds, before the search tells which part it needs.
 */
static __always_inline void fetch_source(const struct rule *r, __u64 hash)
{
	const struct seat seat = { .number = number_of_set(r, name_in(hash), false) };
	const struct regular_set *set = set_at(r, seat.number);
	const __u8 *ttl = ttl_at(r, &seat);

	if (likely(set && ttl)) {
		prefetch(set->seen);
		prefetch(ttl);
	}
}

static __always_inline bool is_remembered(const struct rule *r, const struct seat *seat, __u32 tick)
{
	return ticks_since(seat->set->seen[seat->way], tick) <= r->fair.remember;
}

static __always_inline bool is_regular(const struct seat *seat)
{
	return seat->set->tag[seat->way] & TAG_REGULAR;
}

/* Returns the first free choice, which is in the emptier set; or else that of any stale visitor, or
 * of the youngest; or else, if there are no visitors, that of the longest silent regular. If the
 * oldest visitor went, a crowd beyond the table's size would be gone before any of it returned. */
__noinline __u32 find_room(const struct rule *r, __u32 name, __u32 tick)
{
	if (!r)
		return NO_CHOICE;
	const struct regular_set *first = set_at(r, number_of_set(r, name, false));
	const struct regular_set *second =
		is_half_full(first) ? set_at(r, number_of_set(r, name, true)) : first;
	const __u64 visitor = 1ULL << 40, stale = 2 * visitor;
	__u64 best = NO_CHOICE;

	if (!first || !second)
		return NO_CHOICE;
#pragma nounroll
	for (__u64 choice = 0; choice < NO_CHOICE; choice++) {
		const struct regular_set *set = choice % 2 ? second : first;
		__u64 tag = set->tag[choice / 2], age = ticks_since(set->seen[choice / 2], tick);
		__u64 rank = age << 8 | CHOICE_IS_A_REGULARS | choice;

		if (!tag || age > r->fair.remember)
			return choice;
		if (!(tag & TAG_REGULAR)) {
			if (age < HOLD_TICKS)
				rank = visitor | NO_CHOICE;
			else if (age <= r->fair.remember >> STALE_SHIFT)
				rank = visitor | (__u64)(__u32)~age << 8 | choice;
			else
				rank = stale | (__u64)(__u16)(tag ^ name) << 8 | choice;
		}
		best = at_least(best, rank);
	}
	return best & 0xff;
}

static __always_inline void seat_visitor(const struct rule *r, const struct seat *seat, __u8 ttl,
					 __u32 tick)
{
	__u8 *known = ttl_at(r, seat);

	seat->set->tag[seat->way] = seat->name & ~TAG_REGULAR;
	seat->set->seen[seat->way] = tick;
	seat->set->usage[seat->way] = 0;
	if (known)
		*known = ttl;
}

__noinline __s32 note_first_visit(const struct rule *r, __u64 hash, __u32 name, __u8 ttl, __u64 now)
{
	if (!r)
		return 0;
	__u64 choice = find_room(r, name, tick_of(now));

	if (choice & NO_CHOICE || (choice & CHOICE_IS_A_REGULARS && !enter_caller(r, hash, now)))
		return 0;
	struct seat seat = { .name = name, .way = choice / 2 % REGULAR_WAYS };

	seat.number = number_of_set(r, name, choice % 2);
	seat.set = set_at(r, seat.number);
	if (seat.set)
		seat_visitor(r, &seat, ttl, tick_of(now));
	return 0;
}

/* For a visitor, or a regular that has been forgotten and starts again in its old place. */
static __always_inline void note_next_visit(const struct rule *r, const struct seat *seat, __u8 ttl,
					    __u64 now)
{
	const struct regulars_head *head = head_of(r);
	__u32 tick = tick_of(now), age = ticks_since(seat->set->seen[seat->way], tick);

	if (!head || is_regular(seat) || age > r->fair.remember + HOLD_TICKS ||
	    head->calm_since + age > now >> TICK_SHIFT) {
		seat_visitor(r, seat, ttl, tick);
	} else if (age >= PROBATION_TICKS) {
		seat->set->tag[seat->way] = seat->name;
		seat->set->seen[seat->way] = tick;
	}
}

static __always_inline void note_shortage(const struct rule *r, __u64 now)
{
	struct regulars_head *head = head_of(r);

	if (head && head->calm_since <= now >> TICK_SHIFT)
		head->calm_since = (now >> TICK_SHIFT) + 1;
}

/* A regular of layout 2 has no TTL, and gets one here. */
static __always_inline void note_return(const struct rule *r, const struct seat *seat,
					const struct packet *p, __u8 ttl)
{
	if (ticks_since(seat->set->seen[seat->way], tick_of(p->now)) < REFRESH_TICKS)
		return;
	seat->set->seen[seat->way] = tick_of(p->now);
	__u8 *known = ttl_at(r, seat);

	if (known && !*known && p->drain <= DRAIN_RESTFUL)
		*known = ttl;
}
