/* SPDX-License-Identifier: MIT */
/* What a level does with a packet that can wait: it lends the tokens, and gives it a departure
 * time.
 *
 * The rule decides, and the groups are then charged whatever they hold. So CPUs that look at a
 * group together may each send one packet early, but the group is charged for all of them. */
#pragma once

#include "meter/charge.h"
#include "packet/count.h"
#include "shape/codel.h"
#include "shape/delay.h"

/* Returns when the level's own bucket would hold the packet. */
static __always_inline __u64 read_bucket(const struct rule *r, struct packet *p,
					 const struct place *at)
{
	if (unlikely(r->meter == METER_NONE))
		return 0;
	if (relies_on(USES_CODEL) && p->delay.needs_turn)
		p->delay.turn = larger(p->delay.turn, turn_of(r->limit, cost_of(r, p)));
	return ready_at(r->limit, debt_of(at->slot, r->limit, at->now), cost_of(r, p), at->now);
}

static __always_inline __u32 look_at_group(const struct rule *group, struct packet *p,
					   const struct place *at, __u32 request)
{
	__u64 ready = read_bucket(group, p, at), covered = p->delay.covered_at;

	if (!place_unchanged(at))
		return UNDECIDED;
	wait_for_group(p, ready, request & USE_SHARED_SET ? OVERFLOWED : 0);
	p->delay.groups_covered_at = smaller(p->delay.groups_covered_at, covered);
	return covered ? GREEN : GREEN | WITHIN_GUARANTEE;
}

/* Joins the rule's own time to those of its groups, as a plain queue would. */
static __always_inline void schedule(const struct rule *r, struct delay *d, __u32 request,
				     __u64 ready, __u64 now)
{
	__u64 above = smaller(request & ONLY_LOOK ? NEVER : d->groups_ready_at, d->covered_at);
	__u64 departure = larger(above, ready);

	d->is_held_by_group = above > ready && above > now;
	d->departure = departure > now ? departure : 0;
	d->fate = departure > now + r->longest_wait ? REFUSED : WAITS;
}

/* Turns the fate into the answer of the rule, or of the group that holds the packet longest. */
static __always_inline __u32 send_off(const struct rule *r, struct packet *p)
{
	struct delay *d = &p->delay;

	if (unlikely(d->fate >= DROPPED_AS_SIGNAL))
		return d->is_held_by_group ? RED | BY_GROUP : RED;
	if (!d->departure)
		return GREEN;
	struct counters *c = own_counters(r->more_counters, p);

	if (likely(c && d->fate != GOES_AHEAD && !(r->flags & RULE_OBSERVES))) {
		d->depart_at = d->departure;
		count(c, MORE_DELAYED, p);
		c->of[MORE_WAITED].packets +=
			segments_of(p) * ((d->depart_at - p->now + 999) / 1000);
	}
	return unlikely(d->fate == MARKED_AS_SIGNAL) ? YELLOW | CONGESTED : YELLOW;
}

static __always_inline __u32 shape(const struct rule *r, struct packet *p, struct slot_size s,
				   const struct key *k, const struct place *at, __u32 request)
{
	struct delay *d = &p->delay;
	__u64 *cell = NULL;

	d->covered_at = covered_at(r, at->slot, at->now);
	if (request & FIRST_CLIMB)
		return look_at_group(r, p, at, request);
	if (!(request & SECOND_CLIMB)) {
		schedule(r, d, request, read_bucket(r, p, at), at->now);
		cell = join_queue(r, p, s, at);
		if (d->fate == REFUSED)
			return d->is_held_by_group ? if_unchanged(at, RED | BY_GROUP) :
						     refuse(at, s, 0);
	}
	if (!occupy_place(at, s, k))
		return UNDECIDED;
	store_queue(r, d, at->slot, cell);
	bool is_covered = uses(USES_GUARANTEES) && d->covered_at <= d->departure;

	if (likely(d->fate != DROPPED_AS_SIGNAL && r->meter != METER_NONE))
		lend(r, at->slot, BUCKET_COMMITTED, cost_of(r, p), at->now);
	if (is_covered && d->fate != DROPPED_AS_SIGNAL)
		lend(r, at->slot, BUCKET_GUARANTEE, cost_of(r, p), at->now);
	if (unlikely(d->fate == DROPPED_AS_SIGNAL) && s.key_words && !d->is_held_by_group)
		note_refusal(at);
	unlock_place(at, s);
	bool holds_it =
		!(request & SECOND_CLIMB) || (d->is_held_by_group && p->level == p->refuser);

	return (holds_it ? send_off(r, p) : GREEN) | (is_covered ? WITHIN_GUARANTEE : 0);
}

__noinline __s32 shape_visit(const struct rule *r, struct packet *p)
{
	struct place at;

	if (!r || !p || !reopen_place(r, &p->visit, &at))
		return UNDECIDED;
	return shape(r, p, slot_size_in(r, &p->visit), &KEY_IN(&p->visit), &at, p->visit.request);
}

/* A flow that finds no room, and may pass, waits only for the other levels. */
__noinline __s32 shape_without_bucket(const struct rule *r, struct packet *p)
{
	if (!r || !p || p->visit.request & (FIRST_CLIMB | SECOND_CLIMB))
		return GREEN;
	p->delay.covered_at = NEVER;
	schedule(r, &p->delay, p->visit.request, 0, p->now);
	return send_off(r, p);
}
