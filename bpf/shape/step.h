/* SPDX-License-Identifier: MIT */
/* What a shaper does at one level's slot, once that is found. */
#pragma once

#include "shape/codel.h"
#include "shape/loan.h"
#include "meter/charge.h"

static __always_inline bool is_rated(const struct rule *r)
{
	return r->meter != METER_NONE;
}

static __always_inline void read_slot(const struct rule *r, struct packet *p,
				      const struct place *at)
{
	__u64 debt = is_rated(r) ? debt_of(at->slot, r->limit, at->now) : 0;

	p->delay.ready_at = ready_at(r->limit, debt, cost_of(r, p), at->now);
	p->delay.covered_at = covered_at(r, at->slot, at->now);
}

static __always_inline void charge_slot(const struct rule *r, const struct packet *p,
					const struct place *at)
{
	if (likely(is_rated(r)))
		lend(r, at->slot, BUCKET_COMMITTED, cost_of(r, p), at->now);
	if (uses(USES_GUARANTEES) && p->delay.covered_at <= p->delay.departure)
		lend(r, at->slot, BUCKET_GUARANTEE, cost_of(r, p), at->now);
}

/* Joins the reading of the rule's own slot to those of its groups, as a plain queue would. */
static __always_inline void schedule(const struct rule *r, struct delay *d, __u64 now)
{
	__u64 above = smaller(d->groups_ready_at, d->covered_at);
	__u64 departure = larger(above, d->ready_at);

	d->is_held_by_group = above > d->ready_at && above > now;
	d->departure = departure > now ? departure : 0;
	d->fate = departure > now + r->longest_wait ? REFUSED : WAITS;
}

/* The shared set has the first row of cells, and the home sets those after it. */
static __always_inline __u64 row_of_cells(const struct rule *r, struct shape s, __u32 home)
{
	return s.key_words ? 1 + (home - r->sets - SHARED_SET_UNITS) / set_units(s) : 0;
}

static __always_inline bool is_rule(const struct rule *r)
{
	return r->flags & RULE_DELAYS;
}

static __always_inline bool joins_codel(const struct rule *r, const struct delay *d)
{
	return relies_on(USES_CODEL) && r->cells && d->departure;
}

/* Copies all that the decision depends on. Returns the packet's cell, if it has to have one. */
static __always_inline __u64 *weigh(const struct rule *r, struct packet *p, struct shape s,
				    const struct place *at)
{
	struct delay *d = &p->delay;

	read_slot(r, p, at);
	schedule(r, d, at->now);
	if (!joins_codel(r, d))
		return NULL;
	if (is_rated(r))
		d->turn = larger(d->turn, turn_of(r->limit, cost_of(r, p)));
	d->queue = at->slot[BUCKET_SECOND];
	d->connection = connection_of(p);
	__u64 *cell = cell_of(r, row_of_cells(r, s, at->home.address), d->connection);

	if (likely(cell))
		d->cell = *cell;
	return cell;
}

/* Makes the fate hold, if the place is as it was weighed. */
static __always_inline __u32 commit(const struct rule *r, struct packet *p, struct shape s,
				    const struct key *k, const struct place *at, __u64 *cell)
{
	struct delay *d = &p->delay;

	if (d->fate == REFUSED)
		return d->is_held_by_group ? if_unchanged(at, RED) : refuse(at, s, 0);
	if (unlikely(!lock_place(at)))
		return UNDECIDED;
	if (at->claims)
		store_key(at->slot, at->tag, s, k);
	if (cell) {
		at->slot[BUCKET_SECOND] = d->queue;
		*cell = d->cell;
	} else if (relies_on(USES_CODEL) && r->cells) {
		((struct queue *)&at->slot[BUCKET_SECOND])->is_long = false;
	}
	if (likely(d->fate != SIGNALLED))
		charge_slot(r, p, at);
	unlock_place(at, s);
	return GREEN;
}
