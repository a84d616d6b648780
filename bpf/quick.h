/* SPDX-License-Identifier: MIT */
/* One inlined try for the commonest case: a two-colour bucket in its home set.
 *
 * It takes the steps of try_meter, with the shape known to the compiler. Where it does not decide,
 * it has changed nothing. */
#pragma once

#include "flows.h"
#include "meter.h"

enum {
	UNDECIDED = RED + 1,
	CACHE_LINE_BYTES = 64,
};

struct attempt {
	const struct rule *rule;
	const struct packet *packet;
	/* Whether the packet's cost_in_bytes has been worked out. */
	bool is_priced;
	bool only_looks;
};

static __always_inline __u64 cost_of(const struct attempt *a)
{
	if (!(a->rule->flags & RULE_COUNTS_BYTES))
		return 1;
	return a->is_priced ? a->packet->cost_in_bytes : cost_in_bytes(a->rule, a->packet);
}

static __always_inline __u32 admit(const struct limit *l, const struct view *v, struct bucket *slot,
				   __u64 now, __u64 debt)
{
	set_debt(slot, l, now, debt);
	v->set->clock = now;
	unlock(v);
	return GREEN;
}

static __always_inline __u32 meter_slot(const struct attempt *a, const struct view *v,
					struct bucket *slot, __u16 *tag, __u64 now)
{
	const struct limit *l = a->rule->limit;
	__u64 debt = debt_of(slot, l, now), cost = cost_of(a);

	if (!fits(debt, cost, l->burst, l->den))
		return !samples_refusal(*tag, now) && unchanged(v) ? RED : UNDECIDED;
	if (a->only_looks)
		return unchanged(v) ? GREEN : UNDECIDED;
	return lock(v) ? admit(l, v, slot, now, debt + cost * l->den) : UNDECIDED;
}

static __always_inline void fetch_set(__u32 address, struct shape s)
{
	const __u8 *set = heap_at(address);

#pragma unroll
	for (__u32 at = 0; at < set_units(s) * UNIT_BYTES; at += CACHE_LINE_BYTES)
		if (set)
			fetch(set + at);
}

static __always_inline __u32 meter_new_flow(const struct attempt *a, const struct view *v,
					    struct shape s, const struct key *k, __u64 now)
{
	const struct limit *l = a->rule->limit;

	/* A CPU that guesses this branch waits for the home set and the spill sets all at once. */
	if (unlikely(now < v->set->spill_until)) {
		/* Hashing again takes fewer registers than keeping the hash. */
		__u64 second = s.key_words == 2 ? k->rest[0] : 0;
		struct key again = { k->first, s.key_words == 2 ? &second : k->rest, 0 };

		barrier_var(second);
		barrier_var(again.first);
		__u64 hash = hash_of(&again, s);
		__u32 left = spill_of(a->rule, s, hash, 0), right = spill_of(a->rule, s, hash, 1);

		fetch_set(left, s);
		fetch_set(right, s);
		return UNDECIDED;
	}
	__u64 free = free_ways(v->set, s, now), cost = cost_of(a);

	if (unlikely(!free || cost > l->burst))
		return UNDECIDED;
	if (a->only_looks)
		return unchanged(v) ? GREEN : UNDECIDED;
	if (unlikely(!lock(v)))
		return UNDECIDED;
	__u64 way = first_way(free);
	struct bucket *slot = slot_at(v->set, s, way);

	store_key(slot, &v->set->tag[way], s, k);
	return admit(l, v, slot, now, cost * l->den);
}

static __always_inline __u32 try_at_home(const struct attempt *a, struct shape s,
					 const struct key *k)
{
	const struct rule *r = a->rule;
	struct view v;

	if (unlikely(!begin_reading(&v, s.key_words ? home_of(r, s, hash_of(k, s)) : r->sets)))
		return UNDECIDED;
	if (s.key_words)
		fetch((__u8 *)v.set + CACHE_LINE_BYTES);
	if (unlikely(v.set->edit != r->edit))
		return UNDECIDED;
	__u64 now = v.set->clock > a->packet->now ? v.set->clock : a->packet->now;

#pragma unroll
	for (__u64 way = 0; way < WAYS; way++) {
		struct bucket *slot = slot_at(v.set, s, way);

		if (!s.key_words || holds_key(slot, &v.set->tag[way], s, k))
			return meter_slot(a, &v, slot, &v.set->tag[way], now);
	}
	/* Else the compiler holds on to each slot's address, and runs out of registers. */
	barrier_var(v.set);
	return meter_new_flow(a, &v, s, k, now);
}

static __always_inline __u32 try_with_cut_key(const struct attempt *a, __u64 words)
{
	struct shape s = { 1, words };
	struct key k;
	__u64 second;

	return cut_key(a->packet, a->rule, s, &second, &k) ? try_at_home(a, s, &k) : UNDECIDED;
}

static __always_inline __u32 try_quickly(const struct attempt *a, enum route route)
{
	const struct packet *p = a->packet;

	if (likely(uses(USES_ROUTE << ROUTE_ONE_WORD) && route == ROUTE_ONE_WORD))
		return try_with_cut_key(a, 1);
	if (uses(USES_ROUTE << ROUTE_TWO_WORDS) && route == ROUTE_TWO_WORDS)
		return try_with_cut_key(a, 2);
	if (uses(USES_ROUTE << ROUTE_FIVE_TUPLE) && route == ROUTE_FIVE_TUPLE) {
		/* The shifts take off the VLAN id. */
		struct key k = { p->field[FIELD_TRANSPORT] << 16 >> 16, &p->field[FIELD_SRC_HIGH],
				 p->family };

		return try_at_home(a, (struct shape){ 1, MAX_KEY_WORDS }, &k);
	}
	if (uses(USES_ROUTE << ROUTE_SHARED) && route == ROUTE_SHARED)
		return try_at_home(a, (struct shape){ 1, 0 }, NULL);
	return UNDECIDED;
}
