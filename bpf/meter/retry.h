/* SPDX-License-Identifier: MIT */
/* Tries a level until it decides, and removes what stands in the way between tries. */
#pragma once

#include "meter/edit.h"
#include "meter/anywhere.h"

enum {
	/* A writer holds a set for nanoseconds. After this many tries it is taken to be paused. */
	PATIENCE = 32,
	MAX_TRIES = 1 << 12
};

/* Applies the level's overflow setting. Returns true if that gives the answer. */
static __always_inline bool overflow(struct visit *v)
{
	const struct rule *r = rule_at(v->index);

	if (!r || r->flags & RULE_OVERFLOW_DROPS)
		v->answer = OVERFLOWED | (v->request & IS_ASSURED ? GREEN : RED | MUST_DROP);
	else if (r->flags & RULE_OVERFLOW_PASSES)
		v->answer = OVERFLOWED | GREEN;
	else
		return false;
	return true;
}

/* The count carries over from packet to packet, so only the first waits for a paused CPU. */
static __always_inline bool has_waited_enough(struct visit *v)
{
	if (v->held != v->last_held)
		v->times_held = 0;
	v->last_held = v->held;
	return ++v->times_held > PATIENCE;
}

static __always_inline bool is_final(__u32 answer)
{
	return !is_undecided(answer) && answer != (RED | OVERFLOWED);
}

/* Stops the loop at a final answer. */
static __s64 try_again(__u32 tries, struct packet **packet)
{
	struct packet *p = *packet;
	struct visit *v = &p->visit;

	if (v->answer == (RED | OVERFLOWED)) {
		if (overflow(v))
			return 1;
		v->request |= USE_SHARED_SET;
	}
	/* A set stays ahead only of a program that has been swapped out, so waiting is no use. */
	if (v->outdated && catch_up(rule_at(v->index), v->outdated) && tries > 2)
		return 1;
	if (v->held && has_waited_enough(v))
		v->request |= MAY_BORROW;
	v->request = (v->request | (v->answer & COLLIDED)) ^ ALLOW_FOR_HOLDER;
	v->answer = try_level(p);
	return is_final(v->answer);
}

__noinline __s32 keep_trying(struct packet *p)
{
	if (!p)
		return RED | CONTENDED;
	const struct visit *v = &p->visit;

	bpf_loop(MAX_TRIES, try_again, &p, 0);
	return (is_undecided(v->answer) ? RED | CONTENDED : v->answer) |
	       (v->request & USE_SHARED_SET ? OVERFLOWED : 0);
}

static __always_inline __u32 try_until_decided(struct packet *p, __u32 index, __u32 request)
{
	struct visit *v = &p->visit;

	v->index = index;
	v->request = request;
	v->answer = try_level(p);
	return likely(is_final(v->answer)) ? v->answer : (__u32)keep_trying(p);
}
