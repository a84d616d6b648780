/* SPDX-License-Identifier: MIT */
/* One try at metering a packet at one level, with any meter and in any state of its sets. */
#pragma once

#include "meter/ban.h"
#include "cpus/holder.h"
#include "meter/charge.h"
#include "shape/step.h"

static __always_inline __u32 judge_level(const struct rule *r, const struct bucket *slot,
					 struct reading *m, __u32 request)
{
	__u32 answer = judge(r, slot, m);

	if (answer == RED && request & IS_ASSURED)
		answer = charged(m, CHARGE_OVERDRAFT, GREEN);
	if (answer != RED && uses(USES_GUARANTEES) && r->flags & RULE_HAS_GUARANTEE &&
	    holds(r, slot, BUCKET_GUARANTEE, m)) {
		m->charges |= CHARGE_GUARANTEE;
		answer |= WITHIN_GUARANTEE;
	}
	return answer;
}

static __always_inline bool only_looks(__u32 request, __u32 answer)
{
	return request & ONLY_LOOK && !(request & UNLESS_GUARANTEED && answer & WITHIN_GUARANTEE);
}

static __always_inline bool has_leases(const struct rule *r)
{
	return uses(USES_LEASES) && r->leases;
}

static __always_inline struct shape shape_for(const struct rule *r, __u32 request)
{
	if (uses(USES_KEYS) && r->key_words && !(request & USE_SHARED_SET))
		return shape_of(r);
	return (struct shape){ BUCKET_COUNT, 0 };
}

/* Notes the flow's place in the visit, and returns GREEN if there is one. */
__noinline __s32 find_place(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return UNDECIDED;
	struct visit *v = &p->visit;
	struct shape s = shape_for(r, v->request);
	struct place at = { .now = p->now };
	struct key k = {};

	v->outdated = v->held = 0;
	v->name = v->home = r->sets;
	if (s.key_words) {
		if (!cut_key(p, r, s, v->other_words, &k))
			return UNDECIDED;
		__u64 hash = hash_of(&k, s);

		v->first_word = k.first;
		v->family = k.family;
		v->home = home_of(r, s, hash);
		v->name += hash + k.family;
	}
	if (!open_set(r, v, v->home, &at.home, &at))
		return v->held ? UNDECIDED | COLLIDED : UNDECIDED;
	v->home_version = at.home.version;
	/* The IOU is read before the bucket, and a repayment writes them the other way round. */
	v->owed =
		unlikely(v->request & MAY_BORROW || at.home.set->edit & SET_OWES) ? find_iou(p) : 0;
	fence();
	k = (struct key){ v->first_word, v->other_words, v->family };
	enum search found = search(r, v, s, &k, &at);

	if (unlikely(found != FOUND))
		return found == NO_ROOM ? RED | OVERFLOWED : UNDECIDED;
	v->at = at.at.address;
	v->at_version = at.at.version;
	v->way = at.way;
	v->claims = at.claims;
	v->reading.now = at.now;
	return GREEN;
}

static __always_inline bool reopen_place(const struct visit *v, struct shape s, struct place *at)
{
	*at = (struct place){ .home = { heap_at(v->home), v->home, v->home_version },
			      .at = { heap_at(v->at), v->at, v->at_version },
			      .now = v->reading.now,
			      .claims = v->claims };
	return at->home.set && at->at.set && take_way(at, s, v->way % WAYS) == FOUND;
}

static __always_inline bool meets_held_set(const struct visit *v)
{
	return unlikely((v->home_version | v->at_version) & 1);
}

/* Returns the request under which the reading is to be judged. */
static __always_inline __u32 take_reading(const struct rule *r, struct packet *p)
{
	struct visit *v = &p->visit;
	struct reading *m = &v->reading;

	price(r, p, m);
	if (meets_held_set(v)) {
		m->cost += v->owed + (v->request & ALLOW_FOR_HOLDER ? largest_charge(r) : 0);
		m->is_merged &= !v->owed && !(v->request & ALLOW_FOR_HOLDER);
	} else if (unlikely(v->owed)) {
		/* This try charges the IOU, and the next one the packet. */
		m->cost = (__u32)v->iou;
		/* The tokens may have been borrowed since this packet read the clock. */
		if (!uses(USES_SUPPLIED_CLOCK))
			m->now = bpf_ktime_get_ns();
		m->arrives = GREEN;
		m->is_merged = false;
		return r->meter == METER_TWO_COLOR ? IS_ASSURED : 0;
	} else if (has_leases(r)) {
		m->cost -= leftover(r, p);
	}
	return v->request;
}

/* The holder's charge may or may not show yet. So a packet is refused only without allowing for
 * that, and passes only with. Between the two, it has to wait. */
static __always_inline __u32 settle_held(const struct rule *r, struct packet *p,
					 const struct place *at, __u32 answer)
{
	const struct visit *v = &p->visit;

	if (!(v->request & ALLOW_FOR_HOLDER))
		return answer == RED ? if_unchanged(at, RED) : UNDECIDED;
	if (color_of(answer) != GREEN || !place_unchanged(at))
		return UNDECIDED;
	if (only_looks(v->request, answer))
		return answer;
	/* Another CPU may have started an IOU for the flow at the same moment. */
	return borrow(r, p) && (v->owed || find_iou(p) == cost_of(r, p)) ? answer : UNDECIDED;
}

/* Meters the packet at the place that was found. */
__noinline __s32 try_place(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return UNDECIDED;
	struct visit *v = &p->visit;
	struct reading *m = &v->reading;
	__u32 request = take_reading(r, p);
	struct shape s = shape_for(r, v->request);
	struct place at;

	if (!reopen_place(v, s, &at))
		return UNDECIDED;
	__u32 answer = judge_level(r, at.slot, m, request);

	/* Reading these again saves the stack that they would take across the meter. */
	asm volatile("" ::: "memory");
	at.now = m->now;
	at.claims = v->claims;
	at.home.version = v->home_version;
	at.at.version = v->at_version;
	if (meets_held_set(v))
		return settle_held(r, p, &at, answer);
	/* It is only a hint, and needs no lock. */
	if (has_leases(r) && request & COLLIDED && largest_lease(r) >= m->cost)
		at.home.set->spill_until = m->now + LEASING_NS;
	bool leases = has_leases(r) && !v->owed && gives_leases(at.home.set, m->now);

	if (answer == RED) {
		answer = refuse(&at, s, request);
		if (leases && answer == RED)
			run_dry(r, p);
		return answer;
	}
	if (only_looks(request, answer))
		return if_unchanged(&at, answer);
	__u64 leased = leases ? add_lease(r, m) : 0;
	struct key k = { v->first_word, v->other_words, v->family };

	if (!lock_and_charge(r, &at, s, &k, m, false))
		return UNDECIDED | COLLIDED;
	if (unlikely(v->owed || at.home.set->edit & SET_OWES))
		repaid(p, v->owed ? m->cost : 0);
	unlock_place(&at, s);
	if (unlikely(v->owed))
		return UNDECIDED;
	if (has_leases(r))
		begin_lease(r, p, leased);
	return answer;
}

/* Refuses a banned flow's packet, or bans the flow. Returns GREEN to leave it to try_place. */
__noinline __s32 try_ban(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return UNDECIDED;
	struct visit *v = &p->visit;
	struct shape s = shape_for(r, v->request);
	struct place at;

	if (!may_ban(r, s))
		return GREEN;
	if (!reopen_place(v, s, &at))
		return UNDECIDED;
	/* No ban starts without the lock, and what a flow has borrowed is charged first. */
	if (meets_held_set(v))
		return is_banned(&at, s) ? if_unchanged(&at, RED) : GREEN;
	if (unlikely(v->owed))
		return GREEN;
	if (is_banned(&at, s))
		return refuse(&at, s, v->request);
	price(r, p, &v->reading);
	if (judge(r, at.slot, &v->reading) != RED)
		return GREEN;
	return ban(r, &at, s, &(struct key){ v->first_word, v->other_words, v->family });
}

__noinline __s32 weigh_place(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return UNDECIDED;
	struct shape s = shape_for(r, p->visit.request);
	struct place at;

	if (!reopen_place(&p->visit, s, &at))
		return UNDECIDED;
	if (is_rule(r)) {
		weigh(r, p, s, &at);
		return GREEN;
	}
	read_slot(r, p, &at);
	p->delay.lag = larger(at.slot->full_at, at.now) - at.now;
	return if_unchanged(&at, GREEN);
}

/* A group has no cells, and is charged only for a packet whose fate is to leave. */
__noinline __s32 commit_place(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return UNDECIDED;
	const struct visit *v = &p->visit;
	struct shape s = shape_for(r, v->request);
	__u64 *cell = joins_codel(r, &p->delay) ?
			      cell_of(r, row_of_cells(r, s, v->home), p->delay.connection) :
			      NULL;
	struct place at;

	if (!reopen_place(v, s, &at))
		return UNDECIDED;
	return commit(r, p, s, &(struct key){ v->first_word, v->other_words, v->family }, &at,
		      cell);
}

/* Stands in for try_place. A shaper borrows nothing: it tries until a held set is free. */
__noinline __s32 try_step(const struct rule *r, struct packet *p)
{
	if (!r || !p || is_undecided(weigh_place(r, p)))
		return UNDECIDED;
	if (p->visit.request & ONLY_LOOK)
		return GREEN;
	if (meets_held_set(&p->visit))
		return UNDECIDED;
	if (joins_codel(r, &p->delay))
		p->delay.fate = enqueue(p, p->visit.reading.now, r->longest_wait);
	return commit_place(r, p);
}

/* Looks the rule up afresh, since a try can fail for having met a later edit. */
static __always_inline __u32 try_level(struct packet *p)
{
	const struct rule *r = rule_at(p->visit.index);

	if (unlikely(!r))
		return UNDECIDED;
	__u32 answer = find_place(r, p);

	if (frames_wait() && answer == GREEN && p->visit.request & FOR_SHAPER)
		return try_step(r, p);
	if (uses(USES_BANS) && r->ban && answer == GREEN)
		answer = try_ban(r, p);
	return likely(answer == GREEN) ? (__u32)try_place(r, p) : answer;
}
