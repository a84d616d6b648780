/* SPDX-License-Identifier: MIT */
/* The routes: inlined tries for the usual case, a flow that is in its home set or finds room there.
 *
 * Each takes the steps of try_level with a shape that the compiler knows, and makes no call. */
#pragma once

#include "meter/ban.h"
#include "cpus/lease.h"
#include "meter/charge.h"

enum {
	CACHE_LINE_BYTES = 64
};

static __always_inline void prefetch_set(__u32 address, struct shape s)
{
	const __u8 *set = heap_at(address);

#pragma unroll
	for (__u32 at = 0; at < set_units(s) * UNIT_BYTES; at += CACHE_LINE_BYTES)
		if (set)
			prefetch(set + at);
}

static __always_inline bool claim_at_home(const struct rule *r, struct shape s, const struct key *k,
					  struct place *at)
{
	/* A CPU that guesses this branch waits for the home set and the spill sets all at once. */
	if (unlikely(at->now < at->home.set->spill_until)) {
		/* Hashing again takes fewer registers than keeping the hash. */
		struct key again = *k;

		barrier_var(again.first);
		barrier_var(again.rest);
		__u64 hash = hash_of(&again, s);
		__u32 left = spill_of(r, s, hash, 0), right = spill_of(r, s, hash, 1);

		prefetch_set(left, s);
		prefetch_set(right, s);
		return false;
	}
	__u64 free = free_ways(at->home.set, s, at->now);

	return likely(free) && claim(at, s, free) == FOUND;
}

static __always_inline bool find_at_home(struct shape s, const struct key *k, struct place *at)
{
#pragma unroll
	for (__u64 way = 0; way < WAYS; way++)
		if (!s.key_words ||
		    holds_key(slot_at(at->home.set, s, way), &at->home.set->tag[way], s, k))
			return take_way(at, s, way) == FOUND;
	return false;
}

static __always_inline __u32 settle(const struct rule *r, const struct packet *p, struct shape s,
				    const struct key *k, const struct place *at, __u32 request,
				    bool is_plain)
{
	struct reading m = { .now = at->now };

	if (may_ban(r, s) && is_banned(at, s))
		return refuse(at, s, request);
	price(r, p, &m);
	enum color color = is_plain ? token_bucket(r, at->slot, &m) : judge(r, at->slot, &m);

	if (unlikely(color == RED))
		return request & IS_ASSURED || may_ban(r, s) ? UNDECIDED : refuse(at, s, request);
	if (request & ONLY_LOOK)
		return if_unchanged(at, color);
	if (!lock_and_charge(r, at, s, k, &m, is_plain))
		return UNDECIDED | COLLIDED;
	unlock_place(at, s);
	return color;
}

static __always_inline __u32 try_at_home(const struct rule *r, const struct packet *p,
					 struct shape s, const struct key *k, __u32 request,
					 enum route route)
{
	bool is_plain = route < ROUTE_SHARED_METER;
	struct place at = {};
	__u32 home = s.key_words ? home_of(r, s, hash_of(k, s)) : r->sets;

	if (unlikely(!begin_reading(&at.home, home)))
		return UNDECIDED;
	struct set *set = at.home.set;

	if (s.key_words)
		prefetch((__u8 *)set + CACHE_LINE_BYTES);
	if (is_held(&at.home))
		return UNDECIDED | COLLIDED;
	/* SET_OWES makes them differ too. */
	if (unlikely(set->edit != r->edit))
		return UNDECIDED;
	at.now = set->clock > p->now ? set->clock : p->now;
	if (route == ROUTE_LEASED && unlikely(gives_leases(set, at.now)))
		return UNDECIDED;
	at.at = at.home;
	if (find_at_home(s, k, &at))
		return settle(r, p, s, k, &at, request, is_plain);
	/* Else the compiler holds on to each slot's address, and runs out of registers. */
	barrier_var(set);
	at.at.set = at.home.set = set;
	return claim_at_home(r, s, k, &at) ? settle(r, p, s, k, &at, request, is_plain) : UNDECIDED;
}

static __always_inline __u32 try_with_key(const struct rule *r, struct packet *p, struct shape s,
					  __u32 request, enum route route)
{
	struct key k;

	return cut_key(p, r, s, p->visit.other_words, &k) ?
		       try_at_home(r, p, s, &k, request, route) :
		       UNDECIDED;
}

static __always_inline __u32 try_lease(const struct rule *r, const struct packet *p, __u32 request)
{
	struct lease *lease = own_lease(r, p);

	if (unlikely(lease && is_running(lease, r, p->now)))
		return spend(lease, cost_of(r, p), p->now, request);
	return try_at_home(r, p, (struct shape){ 1, 0 }, NULL, request, ROUTE_LEASED);
}

#define takes(kind, r, way) (uses_route(kind, way) && likely((r)->route == (way)))

static __always_inline __u32 try_rule_quickly(const struct rule *r, struct packet *p, __u32 request)
{
	if (likely(takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_ONE_WORD)))
		return try_with_key(r, p, (struct shape){ 1, 1 }, request, ROUTE_ONE_WORD);
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_TWO_WORDS))
		return try_with_key(r, p, (struct shape){ 1, 2 }, request, ROUTE_TWO_WORDS);
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_THREE_WORDS))
		return try_with_key(r, p, (struct shape){ 1, 3 }, request, ROUTE_THREE_WORDS);
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_FIVE_TUPLE)) {
		/* The shifts take off the VLAN id. */
		struct key k = { p->field[FIELD_TRANSPORT] << 16 >> 16, &p->field[FIELD_SRC_HIGH],
				 p->family };

		return try_at_home(r, p, (struct shape){ 1, MAX_KEY_WORDS }, &k, request,
				   ROUTE_FIVE_TUPLE);
	}
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_LEASED))
		return try_lease(r, p, request);
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_SHARED))
		return try_at_home(r, p, (struct shape){ 1, 0 }, NULL, request, ROUTE_SHARED);
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_SHARED_METER))
		return try_at_home(r, p, (struct shape){ 2, 0 }, NULL, request, ROUTE_SHARED_METER);
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_ONE_WORD_WINDOW))
		return try_with_key(r, p, (struct shape){ 1, 1 }, request, ROUTE_ONE_WORD_WINDOW);
	if (takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_ONE_WORD_PAIR))
		return try_with_key(r, p, (struct shape){ 2, 1 }, request, ROUTE_ONE_WORD_PAIR);
	return takes(PLACEHOLDER_RULE_ROUTES, r, ROUTE_UNMETERED) ? GREEN : UNDECIDED;
}

static __always_inline __u32 try_group_quickly(const struct rule *r, struct packet *p,
					       __u32 request)
{
	if (likely(takes(PLACEHOLDER_GROUP_ROUTES, r, ROUTE_LEASED)))
		return try_lease(r, p, request);
	if (takes(PLACEHOLDER_GROUP_ROUTES, r, ROUTE_ONE_WORD))
		return try_with_key(r, p, (struct shape){ 1, 1 }, request, ROUTE_ONE_WORD);
	return UNDECIDED;
}
