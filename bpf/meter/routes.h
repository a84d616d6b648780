/* SPDX-License-Identifier: MIT */
/* The routes are short cuts for the usual case: a flow that is in its home set, or finds room
 * there.
 *
 * Each does what meter_anywhere would, for a size of slot that the compiler knows, and leaves
 * anything unusual undecided. The loader keeps only those that the policy takes. */
#pragma once

#include "meter/anywhere.h"

enum {
	CACHE_LINE_BYTES = 64,
	INLINED_LEVELS = 3
};

/* Returns GREEN if the set can be read. */
static __always_inline __u32 open_home(const struct rule *r, const struct packet *p,
				       struct slot_size s, const struct key *k, struct place *at)
{
	if (unlikely(!begin_reading(&at->home,
				    s.key_words ? home_of(r, s, hash_of(k, s)) : r->sets)))
		return UNDECIDED;
	const struct set *set = at->home.set;

	if (s.key_words)
		prefetch((__u8 *)set + CACHE_LINE_BYTES);
	if (is_held(&at->home))
		return UNDECIDED | COLLIDED;
	/* SET_OWES makes them differ too. */
	if (unlikely(set->edit != r->edit))
		return UNDECIDED;
	at->now = larger(set->clock, p->now);
	at->at = at->home;
	return GREEN;
}

static __always_inline bool find_slot(struct slot_size s, const struct key *k, struct place *at)
{
#pragma unroll
	for (__u64 way = 0; way < WAYS; way++)
		if (!s.key_words ||
		    holds_key(slot_at(at->at.set, s, way), &at->at.set->tag[way], s, k))
			return take_way(at, s, way);
	return false;
}

static __always_inline bool claim_at_home(struct slot_size s, struct place *at)
{
	/* Else the compiler holds on to each slot's address, and runs out of registers. */
	barrier_var(at->home.set);
	at->at.set = at->home.set;
	if (unlikely(at->now < at->home.set->spill_until))
		return false;
	__u64 free = free_ways(at->home.set, s, at->now);

	if (unlikely(!free))
		return false;
	at->claims = true;
	return take_way(at, s, first_way(free));
}

static __always_inline __u32 end_route(const struct rule *r, const struct packet *p,
				       struct slot_size s, const struct key *k,
				       const struct place *at, __u32 request, enum route route)
{
	bool is_plain = route < ROUTE_SHARED_METER;
	bool may_ban = route == ROUTE_ONE_WORD_PAIR && uses(USES_BANS) && r->ban;
	struct reading m = { .now = at->now };

	if (may_ban && is_banned(at, s))
		return refuse(at, s, request);
	price(r, p, &m);
	enum color color = is_plain || route == ROUTE_ONE_WORD_WINDOW ?
				   token_bucket(r, at->slot, &m) :
				   judge(r, at->slot, &m);

	if (color == RED && (request & IS_ASSURED || may_ban))
		return UNDECIDED;
	return settle(r, at, s, k, &m, request, color, is_plain);
}

static __always_inline bool find_spilled(const struct rule *r, struct slot_size s,
					 const struct key *k, struct place *at)
{
	__u64 hash = hash_of(k, s);
	struct view other;

	if (!begin_reading(&at->at, spill_of(r, s, hash, 0)) ||
	    !begin_reading(&other, spill_of(r, s, hash, 1)))
		return false;
	prefetch((__u8 *)other.set + CACHE_LINE_BYTES);
	if (!find_slot(s, k, at)) {
		at->at = other;
		if (!find_slot(s, k, at))
			return false;
	}
	at->now = larger(at->now, at->at.set->clock);
	return !is_held(&at->at) && at->at.set->edit == r->edit;
}

/* For a key of one word. It also finds a flow that has spilled, as most have in a table of a
 * million. */
__noinline __s32 source_route(const struct rule *r, struct packet *p, __u32 request)
{
	const struct slot_size s = { 1, 1 };
	struct place at = {};
	struct key k;

	if (!r || !p || !cut_key(p, r, s, NULL, &k) || open_home(r, p, s, &k, &at) != GREEN)
		return UNDECIDED;
	if (!find_slot(s, &k, &at) && !claim_at_home(s, &at) && !find_spilled(r, s, &k, &at))
		return UNDECIDED;
	return end_route(r, p, s, &k, &at, request, ROUTE_ONE_WORD);
}

/* A flow that is found and one that is new each get a copy of the rest, with fewer branches. */
static __always_inline __u32 follow_route(const struct rule *r, struct packet *p,
					  struct slot_size s, const struct key *k, __u32 request,
					  enum route route)
{
	struct place at = {};
	__u32 opened = open_home(r, p, s, k, &at);

	if (opened != GREEN)
		return opened;
	if (route == ROUTE_LEASED && unlikely(gives_leases(at.home.set, at.now)))
		return UNDECIDED;
	if (find_slot(s, k, &at))
		return end_route(r, p, s, k, &at, request, route);
	if (claim_at_home(s, &at))
		return end_route(r, p, s, k, &at, request, route);
	return route == ROUTE_ONE_WORD ? (__u32)source_route(r, p, request) : UNDECIDED;
}

static __always_inline __u32 keyed_route(const struct rule *r, struct packet *p, __u64 buckets,
					 __u64 key_words, __u32 request, enum route route)
{
	struct slot_size s = { buckets, key_words };
	struct key k;

	if (!cut_key(p, r, s, p->visit.other_words, &k))
		return UNDECIDED;
	return follow_route(r, p, s, &k, request, route);
}

static __always_inline __u32 leased_route(const struct rule *r, struct packet *p, __u32 request)
{
	struct lease *lease = own_lease(r, p);

	if (unlikely(lease && is_running(lease, r, p->now)))
		return spend(lease, cost_of(r, p), p->now, request);
	return follow_route(r, p, (struct slot_size){ 1, 0 }, NULL, request, ROUTE_LEASED);
}

#define takes(r, way) (uses_route(way) && likely((r)->route == (way)))

__noinline __s32 any_route(const struct rule *r, struct packet *p, __u32 request)
{
	if (!r || !p)
		return UNDECIDED;
	if (takes(r, ROUTE_FIVE_TUPLE)) {
		/* The shifts take off the VLAN id. */
		struct key k = { p->field[FIELD_TRANSPORT] << 16 >> 16, &p->field[FIELD_SRC_HIGH],
				 p->family };

		return follow_route(r, p, (struct slot_size){ 1, MAX_KEY_WORDS }, &k, request,
				    ROUTE_FIVE_TUPLE);
	}
	if (takes(r, ROUTE_TWO_WORDS))
		return keyed_route(r, p, 1, 2, request, ROUTE_TWO_WORDS);
	if (takes(r, ROUTE_THREE_WORDS))
		return keyed_route(r, p, 1, 3, request, ROUTE_THREE_WORDS);
	if (takes(r, ROUTE_SHARED))
		return follow_route(r, p, (struct slot_size){ 1, 0 }, NULL, request, ROUTE_SHARED);
	if (takes(r, ROUTE_SHARED_METER))
		return follow_route(r, p, SHARED_SLOT, NULL, request, ROUTE_SHARED_METER);
	if (takes(r, ROUTE_ONE_WORD_WINDOW))
		return keyed_route(r, p, 1, 1, request, ROUTE_ONE_WORD_WINDOW);
	if (takes(r, ROUTE_ONE_WORD_PAIR))
		return keyed_route(r, p, 2, 1, request, ROUTE_ONE_WORD_PAIR);
	return takes(r, ROUTE_LEASED) ? leased_route(r, p, request) : UNDECIDED;
}

static __always_inline __u32 shape_at_home(const struct rule *r, struct packet *p,
					   struct slot_size s, __u32 request)
{
	struct place at = {};
	struct key k = {};

	if ((s.key_words && !cut_key(p, r, s, p->visit.other_words, &k)) ||
	    open_home(r, p, s, &k, &at) != GREEN ||
	    !(find_slot(s, &k, &at) || claim_at_home(s, &at)))
		return UNDECIDED;
	return shape(r, p, s, &k, &at, request, s.key_words ? hash_of(&k, s) : 0);
}

__noinline __s32 shaper_route(const struct rule *r, struct packet *p, __u32 request)
{
	if (!r || !p)
		return UNDECIDED;
	if (!uses(USES_KEYS) || !r->key_words)
		return shape_at_home(r, p, SHARED_SLOT, request);
	if (r->key_words == 1)
		return shape_at_home(r, p, (struct slot_size){ 2, 1 }, request);
	return r->key_words == 2 ? shape_at_home(r, p, (struct slot_size){ 2, 2 }, request) :
				   UNDECIDED;
}

__noinline __s32 route_above_shaper(const struct rule *group, struct packet *p, __u32 request)
{
	struct place at = {};

	if (!group || !p || group->key_words ||
	    open_home(group, p, SHARED_SLOT, NULL, &at) != GREEN)
		return UNDECIDED;
	take_way(&at, SHARED_SLOT, 0);
	return request & FIRST_CLIMB ? look_at_group(group, p, &at, request) :
				       charge_group(group, p, SHARED_SLOT, NULL, &at, request);
}

/* The two commonest routes are inlined, which spares a packet the call. The verifier follows each
 * copy on its own, so that is only for a rule and the lowest groups. */
static __always_inline __u32 take_route(const struct rule *r, struct packet *p, __u32 request,
					__u32 height)
{
	if (can_wait(p))
		return request & (FIRST_CLIMB | SECOND_CLIMB) ? route_above_shaper(r, p, request) :
								shaper_route(r, p, request);
	if (likely(takes(r, ROUTE_ONE_WORD)))
		return height == 0 ? keyed_route(r, p, 1, 1, request, ROUTE_ONE_WORD) :
				     (__u32)source_route(r, p, request);
	if (height < INLINED_LEVELS && takes(r, ROUTE_LEASED))
		return leased_route(r, p, request);
	return takes(r, ROUTE_UNMETERED) ? GREEN : any_route(r, p, request);
}
