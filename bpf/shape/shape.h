/* SPDX-License-Identifier: MIT */
/* Gives a packet of a rule that delays its departure time.
 *
 * It looks at the groups, decides and charges at the rule in one step, and then charges the groups,
 * which can no longer refuse. So CPUs that look at a group together may each send one packet early,
 * but the group is charged for all of them. */
#pragma once

#include "meter/walk.h"
#include "packet/mark.h"
#include "shape/shares.h"

/* The commonest place: a rule's one bucket, or a flow that its home set holds or has room for. */
static __always_inline __u32 decide_at_home(const struct rule *r, struct packet *p, struct shape s)
{
	struct place at = {};
	struct key k = {};

	if (s.key_words && !cut_key(p, r, s, p->visit.other_words, &k))
		return UNDECIDED;
	if (!begin_reading(&at.home, s.key_words ? home_of(r, s, hash_of(&k, s)) : r->sets) ||
	    is_held(&at.home) || unlikely(at.home.set->edit != r->edit))
		return UNDECIDED;
	at.now = larger(at.home.set->clock, p->now);
	at.at = at.home;
	if (!find_at_home(s, &k, &at) && !claim_at_home(r, s, &k, &at))
		return UNDECIDED;
	__u64 *cell = weigh(r, p, s, &at);

	if (cell)
		p->delay.fate = enqueue(p, at.now, r->longest_wait);
	return commit(r, p, s, &k, &at, cell);
}

__noinline __s32 decide_for_rule(const struct rule *r, struct packet *p)
{
	return r && p ? decide_at_home(r, p, (struct shape){ BUCKET_COUNT, 0 }) : UNDECIDED;
}

__noinline __s32 decide_for_flow(const struct rule *r, struct packet *p)
{
	return r && p ? decide_at_home(r, p, (struct shape){ 2, r->key_words > 1 ? 2 : 1 }) :
			UNDECIDED;
}

/* Returns OVERFLOWED and CONTENDED as they apply. A flow without a slot gets the reading of a
 * bucket that is always full, or never. */
static __always_inline __u32 trouble_in(struct packet *p, __u32 answer)
{
	if (answer & CONTENDED || (answer & OVERFLOWED && !(p->visit.request & USE_SHARED_SET))) {
		p->delay.ready_at = color_of(answer) == RED ? NEVER : 0;
		p->delay.covered_at = NEVER;
		p->delay.lag = 0;
		p->delay.has_no_slot = true;
	}
	return answer & (OVERFLOWED | CONTENDED);
}

static __always_inline __u32 decide_anywhere(const struct rule *r, struct packet *p)
{
	__u32 answer = UNDECIDED;

	if (!r->key_words)
		answer = decide_for_rule(r, p);
	else if (uses(USES_KEYS) && r->key_words <= 2)
		answer = decide_for_flow(r, p);
	if (likely(!is_undecided(answer)))
		return 0;
	p->delay.has_no_slot = false;
	answer = trouble_in(p, try_until_decided(p, p->rule, FOR_SHAPER));
	if (unlikely(p->delay.has_no_slot))
		schedule(r, &p->delay, p->now);
	return answer;
}

static __always_inline void count_delay(const struct rule *r, const struct packet *p)
{
	struct counters *c = p->delay.depart_at ? own_counters(r->more_counters, p) : NULL;

	if (!c)
		return;
	count(c, MORE_DELAYED, p);
	c->of[MORE_WAITED].packets += segments_of(p) * ((p->delay.depart_at - p->now + 999) / 1000);
}

/* Notes the group for which the packet would wait longest. */
__noinline __s32 after_look(struct packet *p, const struct rule *child, const struct rule *group,
			    __u32 answer)
{
	if (!p || !child || !group)
		return 0;
	struct delay *d = &p->delay;
	__u32 trouble = trouble_in(p, answer);
	__u64 ready = d->ready_at;

	if (d->needs_turn)
		d->turn = larger(d->turn, turn_of(group->limit, cost_of(group, p)));
	if (group->steps) {
		ready = larger(ready, share_ready_at(child, p->now));
		if (d->needs_turn)
			d->turn = larger(d->turn, share_turn(child, group, p));
	}
	ready = smaller(ready, d->groups_covered_at);
	if (ready > d->groups_ready_at) {
		d->groups_ready_at = ready;
		p->refuser = child->parent;
		p->refusal = trouble;
	}
	d->groups_covered_at = smaller(d->groups_covered_at, d->covered_at);
	return 0;
}

__noinline __s32 after_charge(struct packet *p, const struct rule *child, const struct rule *group,
			      __u32 answer)
{
	if (!p || !child || !group)
		return 0;
	struct delay *d = &p->delay;
	__u32 trouble = trouble_in(p, answer);
	bool holds_it = d->is_held_by_group && child->parent == p->refuser;

	if (group->steps && !d->is_covered)
		charge_account(child, group, p);
	d->is_covered |= d->covered_at <= d->departure;
	struct counters *c = own_counters(group->counters, p);

	if (unlikely(!c))
		return 0;
	count(c, holds_it ? COUNT_EXCEED : COUNT_CONFORM, p);
	count_trouble(c, trouble, p);
	if (holds_it)
		count_delay(group, p);
	return 0;
}

static __always_inline void at_each_group(struct packet *p, const struct rule *child, __u32 request)
{
#pragma nounroll
	for (__u32 level = 0; level < MAX_GROUP_LEVELS && has_parent(child); level++) {
		__u32 answer = try_until_decided(p, child->parent, FOR_SHAPER | request);
		const struct rule *group = rule_at(child->parent);

		if (unlikely(!group))
			return;
		if (request & ONLY_LOOK)
			after_look(p, child, group, answer);
		else
			after_charge(p, child, group, answer);
		child = group;
	}
}

/* Whether a packet can take a mark shows only by trying. */
__noinline __s32 marks_congestion(frame_t *frame, const struct rule *r, struct packet *p)
{
	if (!r || !p || r->flags & RULE_OBSERVES ||
	    mark(frame, p, &(struct action){ .deeds = DEED_ECN }) != MARKED)
		return false;
	struct counters *c = own_counters(r->counters, p);

	if (c)
		count(c, COUNT_MARKED, p);
	p->delay.is_marked = true;
	return true;
}

__noinline __s32 look_at_groups(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return 0;
	p->delay.groups_covered_at = NEVER;
	p->delay.needs_turn = r->cells;
	at_each_group(p, r, ONLY_LOOK);
	return 0;
}

__noinline __s32 charge_groups(const struct rule *r, struct packet *p)
{
	if (!r || !p || r->flags & RULE_OBSERVES || p->delay.fate >= SIGNALLED)
		return 0;
	p->delay.is_covered = p->delay.covered_at <= p->delay.departure;
	at_each_group(p, r, 0);
	return 0;
}

__noinline __s32 decide_departure(frame_t *frame, const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return GREEN;
	struct delay *d = &p->delay;

	d->is_marked = false;
	d->trouble = decide_anywhere(r, p);
	if (unlikely(d->fate == SIGNALLED) && marks_congestion(frame, r, p))
		d->trouble = decide_anywhere(r, p);
	if (d->fate >= SIGNALLED)
		return RED | MUST_DROP | d->trouble | (d->is_held_by_group ? BY_GROUP : 0);
	if (d->fate == WAITS && !(r->flags & RULE_OBSERVES)) {
		d->depart_at = d->departure;
		count_delay(r, p);
	}
	return (d->departure ? RED : GREEN) | d->trouble;
}

/* Answers as meter does, and leaves the departure time in the packet's delay. */
static __always_inline __u32 shape(frame_t *frame, const struct rule *r, struct packet *p)
{
	p->delay.groups_ready_at = p->delay.turn = 0;
	if (has_parent(r))
		look_at_groups(r, p);
	__u32 answer = decide_departure(frame, r, p);

	if (has_parent(r))
		charge_groups(r, p);
	return answer;
}
