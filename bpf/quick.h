/* SPDX-License-Identifier: MIT */
/* One inlined try for the commonest case: a two-colour bucket with no parent, in its home set.
 *
 * It takes the steps of try_meter, with the shape known to the compiler. Where it does not decide,
 * it has changed nothing. */
#pragma once

#include "flows.h"
#include "meter.h"

enum {
	UNDECIDED = RED + 1
};

static __always_inline __u64 cost_of(const struct rule *r, const struct packet *p)
{
	return r->flags & RULE_COUNTS_BYTES ? cost_in_bytes(r, p) : 1;
}

static __always_inline __u32 admit(const struct rule *r, const struct view *v, struct bucket *slot,
				   __u64 now, __u64 debt)
{
	set_debt(slot, r->limit, now, debt);
	v->set->clock = now;
	unlock(v);
	return GREEN;
}

static __always_inline __u32 meter_slot(const struct rule *r, const struct packet *p,
					const struct view *v, struct bucket *slot, __u16 *tag,
					__u64 now)
{
	__u64 debt = debt_of(slot, r->limit, now), cost = cost_of(r, p);

	if (fits(debt, cost, r->limit->burst, r->limit->den))
		return lock(v) ? admit(r, v, slot, now, debt + cost * r->limit->den) : UNDECIDED;
	return !samples_refusal(*tag, now) && unchanged(v) ? RED : UNDECIDED;
}

static __always_inline __u32 meter_new_flow(const struct rule *r, const struct packet *p,
					    const struct view *v, struct shape s,
					    const struct key *k, __u64 now)
{
	__u64 free = free_ways(v->set, s, now), cost = cost_of(r, p);

	if (unlikely(!free || now < v->set->spill_until || cost > r->limit->burst || !lock(v)))
		return UNDECIDED;
	__u64 way = first_way(free);
	struct bucket *slot = slot_at(v->set, s, way);

	store_key(slot, &v->set->tag[way], s, k);
	return admit(r, v, slot, now, cost * r->limit->den);
}

static __always_inline __u32 try_at_home(const struct rule *r, const struct packet *p,
					 struct shape s, const struct key *k)
{
	struct view v;

	if (unlikely(!begin_reading(&v, s.key_words ? home_of(r, s, hash_of(k, s)) : r->sets) ||
		     v.set->edit != r->edit))
		return UNDECIDED;
	__u64 now = v.set->clock > p->now ? v.set->clock : p->now;

#pragma unroll
	for (__u64 way = 0; way < WAYS; way++) {
		struct bucket *slot = slot_at(v.set, s, way);

		if (!s.key_words || holds_key(slot, &v.set->tag[way], s, k))
			return meter_slot(r, p, &v, slot, &v.set->tag[way], now);
	}
	/* Else the compiler holds on to each slot's address, and runs out of registers. */
	barrier_var(v.set);
	return meter_new_flow(r, p, &v, s, k, now);
}

static __always_inline __u32 try_with_cut_key(const struct rule *r, const struct packet *p,
					      __u64 words)
{
	struct shape s = { 1, words };
	struct key k;
	__u64 second;

	return cut_key(p, r, s, &second, &k) ? try_at_home(r, p, s, &k) : UNDECIDED;
}

static __always_inline __u32 try_quickly(const struct rule *r, const struct packet *p)
{
	if (likely(uses(USES_ROUTE << ROUTE_ONE_WORD) && r->route == ROUTE_ONE_WORD))
		return try_with_cut_key(r, p, 1);
	if (uses(USES_ROUTE << ROUTE_TWO_WORDS) && r->route == ROUTE_TWO_WORDS)
		return try_with_cut_key(r, p, 2);
	if (uses(USES_ROUTE << ROUTE_FIVE_TUPLE) && r->route == ROUTE_FIVE_TUPLE) {
		struct key k = { transport_word(p), &p->field[FIELD_SRC_HIGH], p->family };

		return try_at_home(r, p, (struct shape){ 1, MAX_KEY_WORDS }, &k);
	}
	if (uses(USES_ROUTE << ROUTE_SHARED) && r->route == ROUTE_SHARED)
		return try_at_home(r, p, (struct shape){ 1, 0 }, NULL);
	return UNDECIDED;
}
