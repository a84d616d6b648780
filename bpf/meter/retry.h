/* SPDX-License-Identifier: MIT */
/* Takes up a walk that has stopped: removes the obstacle, asks the level again, and walks on. */
#pragma once

#include "cpus/holder.h"
#include "meter/edit.h"
#include "meter/walk.h"

enum {
	/* A writer holds a set for nanoseconds. After this many tries it is taken to be paused. */
	PATIENCE = 32,
	MAX_TRIES = 1 << 12,
	MAX_VISITS = 1 + 2 * MAX_GROUP_LEVELS,
};

/* The count carries over from packet to packet, so only the first waits for a paused CPU. */
static __always_inline bool has_waited_enough(struct visit *v)
{
	if (v->at_version != v->held_version)
		v->times_held = 0;
	v->held_version = v->at_version;
	return ++v->times_held > PATIENCE;
}

/* Looks the level up afresh, since a try can fail for having met a later edit. */
static __always_inline __u32 try_again(struct packet *p, __u32 tries)
{
	const struct rule *level = rule_at(is_climbing(p->visit.request) ? p->level : p->rule);
	struct visit *v = &p->visit;

	if (!level)
		return UNDECIDED;
	if (v->obstacle == NO_ROOM && level->flags & RULE_OVERFLOW_DROPS)
		return OVERFLOWED | (v->request & IS_ASSURED ? GREEN : RED | MUST_DROP);
	if (v->obstacle == NO_ROOM && level->flags & RULE_OVERFLOW_PASSES)
		return OVERFLOWED | (can_wait(p) ? shape_without_bucket(level, p) : GREEN);
	if (v->obstacle == NO_ROOM)
		v->request |= USE_SHARED_SET;
	/* A set stays ahead only of a program that has been swapped out, so waiting is no use. */
	if (v->obstacle == SET_IS_OUTDATED && catch_up(level, v->at) && tries > 2)
		return RED | CONTENDED;
	if (v->obstacle == SET_HAS_CHANGED || v->obstacle == SET_IS_HELD)
		v->request |= COLLIDED;
	if (v->obstacle == SET_IS_HELD && has_waited_enough(v))
		v->request |= MIND_IOUS | READ_IF_HELD;
	if (v->obstacle == SET_HAS_IOUS)
		v->request |= MIND_IOUS;
	if (v->request & MIND_IOUS)
		return get_past_holder(level, p);
	return meter_anywhere(level, p, v->request);
}

static __s64 until_decided(__u32 tries, struct packet **p)
{
	return !is_undecided((*p)->visit.answer = try_again(*p, tries));
}

/* Leaves the level's answer in the visit, and returns the request with which the walk goes on. */
__noinline __u32 retry(struct packet *p)
{
	if (!p)
		return 0;
	struct visit *v = &p->visit;

	bpf_loop(MAX_TRIES, until_decided, &p, 0);
	if (is_undecided(v->answer))
		v->answer = RED | CONTENDED;
	v->answer |= v->request & USE_SHARED_SET ? OVERFLOWED : 0;
	return (v->request & ~OF_ONE_LEVEL) | IS_ANSWERED;
}

/* It is inlined at the top, so that a retry and the walk do not add up their stack. */
static __always_inline __u32 finish_walk(const struct rule *r, struct packet *p)
{
#pragma nounroll
	for (__u32 visits = 0; visits < MAX_VISITS; visits++) {
		__u32 answer = walk(r, p, retry(p), false);

		if (!is_undecided(answer))
			return answer;
	}
	return RED | CONTENDED;
}
