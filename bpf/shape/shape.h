/* SPDX-License-Identifier: MIT */
/* What a level does with a packet that can wait: it lends the tokens, and gives it a departure
 * time.
 *
 * The rule decides, and the groups are then charged whatever they hold. So CPUs that look at a
 * group together may each send one packet early, but the group is charged for all of them. */
#pragma once

#include "meter/charge.h"
#include "packet/count.h"
#include "shape/line.h"
#include "shape/queue.h"

/* Returns when the level's own bucket would hold the packet. */
static __always_inline __u64 read_bucket(const struct rule *r, struct packet *p, __u64 debt,
					 __u64 now)
{
	if (unlikely(r->meter == METER_NONE))
		return 0;
	if (relies_on(USES_CODEL) && p->delay.needs_turn)
		p->delay.turn = larger(p->delay.turn, turn_of(r->limit, cost_of(r, p)));
	return ready_at(r->limit, debt, cost_of(r, p), now);
}

static __always_inline __u32 look_at_group(const struct rule *group, struct packet *p,
					   const struct place *at, __u32 request)
{
	__u64 ready = read_bucket(group, p, debt_of(at->slot, group->limit, at->now), at->now);
	__u64 covered = covered_at(group, at->slot, at->now);

	if (has_line(group))
		ready = at_least(ready,
				 ready_in_line(group, p, (struct lined_slot *)at->slot, at->now));
	if (!place_unchanged(at))
		return UNDECIDED;
	wait_for_group(p, ready, request & USE_SHARED_SET ? OVERFLOWED : 0);
	p->delay.groups_covered_at = smaller(p->delay.groups_covered_at, covered);
	return covered ? GREEN : GREEN | WITHIN_GUARANTEE;
}

/* Joins the rule's own time to those of its groups, as a plain queue would. */
static __always_inline void schedule(const struct rule *r, struct delay *d, __u32 request,
				     __u64 covered, __u64 ready, __u64 now)
{
	__u64 groups = request & ONLY_LOOK ? NEVER : d->groups_ready_at;
	__u64 above = uses(USES_GROUPS) ? smaller(groups, covered) : 0;
	__u64 departure = larger(above, ready);

	d->is_held_by_group = above > ready && above > now;
	d->departure = departure > now ? departure : 0;
	d->leaves_at = larger(departure, now);
	d->fate = d->leaves_at - now > r->longest_wait ? DROPPED : WAITS;
}

/* Rounds up, and is exact for 8 s. A division would take as long as much of the shaper. */
static __always_inline __u64 microseconds_in(__u64 nanoseconds)
{
	return (nanoseconds + 999) / 8 * ((1ULL << 37) / 125 + 1) >> 37;
}

/* Turns the fate into the answer of the rule, or of the group that holds the packet longest. */
static __always_inline __u32 send_off(const struct rule *r, struct packet *p)
{
	struct delay *d = &p->delay;

	if (unlikely(d->fate == DROPPED))
		return d->is_held_by_group ? RED | BY_GROUP : RED;
	if (!d->departure)
		return GREEN;
	struct counters *c = own_counters(r->more_counters, p);

	if (likely(c && d->leaves_at && !(r->flags & RULE_OBSERVES))) {
		d->depart_at = d->leaves_at;
		count(c, MORE_DELAYED, p);
		c->of[MORE_WAITED].packets +=
			segments_of(p) * microseconds_in(d->depart_at - p->now);
	}
	return unlikely(d->fate == MARKED_AS_SIGNAL) ? YELLOW | CONGESTED : YELLOW;
}

/* Under the lock. Returns WITHIN_GUARANTEE if the level's guarantee covers the packet. */
static __always_inline __u32 use_guarantee(const struct rule *r, const struct packet *p,
					   const struct place *at)
{
	if (!uses(USES_GUARANTEES) || covered_at(r, at->slot, at->now) > p->delay.departure)
		return 0;
	lend(r, at->slot, BUCKET_GUARANTEE, cost_of(r, p), at->now);
	return WITHIN_GUARANTEE;
}

static __always_inline __u32 charge_group(const struct rule *group, struct packet *p,
					  struct slot_size s, const struct key *k,
					  const struct place *at, __u32 request)
{
	if (!occupy_place(at, s, k))
		return UNDECIDED;
	if (likely(group->meter != METER_NONE))
		lend(group, at->slot, BUCKET_COMMITTED, cost_of(group, p), at->now);
	__u32 covered = use_guarantee(group, p, at);

	if (has_line(group))
		join_line(group, p, (struct lined_slot *)at->slot, at->now, request);
	unlock_place(at, s);
	bool holds_it = p->delay.is_held_by_group && p->level == p->refuser;

	return (holds_it ? send_off(group, p) : GREEN) | covered;
}

static __always_inline __u32 shape(const struct rule *r, struct packet *p, struct slot_size s,
				   const struct key *k, const struct place *at, __u32 request,
				   __u64 hash)
{
	struct delay *d = &p->delay;
	bool has_queue = relies_on(USES_CODEL) && d->needs_turn;
	__u64 debt = debt_of(at->slot, r->limit, at->now);
	__u32 covered = 0;

	schedule(r, d, request, covered_at(r, at->slot, at->now), read_bucket(r, p, debt, at->now),
		 at->now);
	/* A queue keeps a little room beyond the longest wait, for packets that go ahead. */
	if (unlikely(d->fate == DROPPED) &&
	    (!has_queue || d->leaves_at - at->now > r->longest_wait + r->longest_wait / 4))
		return d->is_held_by_group ? if_unchanged(at, RED | BY_GROUP) : refuse(at, s, 0);
	if (!occupy_place(at, s, k))
		return UNDECIDED;
	/* The shared set has the first row of cells, and the home sets those after it. */
	if (has_queue)
		d->fate = join_queue(r, p, at->slot,
				     s.key_words ? 1 + pick(hash >> 32, r->home_sets) : 0, at->now);
	if (likely(d->fate != DROPPED)) {
		/* The longest wait bounds a rule's debt. */
		if (likely(r->meter != METER_NONE))
			set_debt(at->slot, r->limit, at->now, debt + cost_of(r, p) * r->limit->den);
		covered = use_guarantee(r, p, at);
	} else if (s.key_words && !d->is_held_by_group) {
		note_refusal(at);
	}
	unlock_place(at, s);
	if (d->leaves_at == at->now)
		d->leaves_at = 0;
	return send_off(r, p) | covered;
}

__noinline __s32 shape_at_rule(const struct rule *r, struct packet *p)
{
	struct place at;

	if (!r || !p || !reopen_place(r, &p->visit, &at))
		return UNDECIDED;
	const struct visit *v = &p->visit;

	return shape(r, p, slot_size_in(r, v), &KEY_IN(v), &at, v->request, v->hash);
}

__noinline __s32 shape_at_group(const struct rule *group, struct packet *p)
{
	struct place at;

	if (!group || !p || !reopen_place(group, &p->visit, &at))
		return UNDECIDED;
	const struct visit *v = &p->visit;

	if (v->request & FIRST_CLIMB)
		return look_at_group(group, p, &at, v->request);
	return charge_group(group, p, slot_size_in(group, v), &KEY_IN(v), &at, v->request);
}

/* Where the compiler knows the request, a climb need not have the stack for a queue. */
static __always_inline __u32 shape_visit(const struct rule *level, struct packet *p, __u32 request)
{
	return request & (FIRST_CLIMB | SECOND_CLIMB) ? shape_at_group(level, p) :
							shape_at_rule(level, p);
}

/* A flow that finds no room, and may pass, waits only for the other levels. */
__noinline __s32 shape_without_bucket(const struct rule *r, struct packet *p)
{
	if (!r || !p || p->visit.request & (FIRST_CLIMB | SECOND_CLIMB))
		return GREEN;
	schedule(r, &p->delay, p->visit.request, NEVER, 0, p->now);
	return send_off(r, p);
}
