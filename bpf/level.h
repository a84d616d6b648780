/* SPDX-License-Identifier: MIT */
/* Meters a packet at one level, a rule or a group, as one atomic step. */
#pragma once

#include "edit.h"
#include "flows.h"
#include "meter.h"

/* A writer holds a set for nanoseconds. This many tries outlast an interrupt in that time. */
enum {
	MAX_TRIES = 1 << 14
};

enum request {
	/* Judge, but take no tokens. */
	ONLY_LOOK = 1 << 0,
	/* Do not note a refusal either. */
	LEAVE_NO_TRACE = 1 << 1,
	/* A guarantee below this level covers the packet. */
	IS_ASSURED = 1 << 2,
	USE_SHARED_SET = 1 << 3,
};

/* An answer is a colour with any of these. */
enum answer {
	COLOR_MASK = 3,
	WITHIN_GUARANTEE = 1 << 2,
	OVERFLOWED = 1 << 3,
	CONTENDED = 1 << 4,
	MUST_DROP = 1 << 5,
};

static __always_inline __u32 refuse(const struct place *at, struct shape s, __u32 request)
{
	__u16 *tag = &at->at.set->tag[at->way];

	if (at->claims || request & LEAVE_NO_TRACE || !samples_refusal(*tag, at->now))
		return place_unchanged(at) ? RED : RED | CONTENDED;
	if (!lock_place(at))
		return RED | CONTENDED;
	*tag += TAG_REFUSAL;
	unlock_place(at, s);
	return RED;
}

static __always_inline __u32 try_meter(const struct rule *r, struct packet *p, struct shape s,
				       const struct key *k, __u32 request)
{
	struct place at = { .now = p->now, .outdated = &p->outdated };
	enum search found = search(r, s, k, &at);

	if (unlikely(found != FOUND))
		return found == NO_ROOM ? RED | OVERFLOWED : RED | CONTENDED;

	struct bucket *slot = slot_at(at.at.set, s, at.way);
	struct reading m = { .now = at.now,
			     .cost = r->flags & RULE_COUNTS_BYTES ? p->cost_in_bytes : 1 };
	bool color_aware = uses(USES_SECOND_BUCKETS) && r->flags & RULE_COLOR_AWARE;
	__u32 answer =
		judge(r, slot, color_aware ? color_of_dscp(p->field[FIELD_DSCP]) : GREEN, &m);
	bool overdraws = answer == RED && uses(USES_GROUPS) && request & IS_ASSURED;

	if (overdraws) {
		answer = GREEN;
		m.charges = CHARGE_OVERDRAFT;
	}
	if (answer == RED)
		return refuse(&at, s, request);
	if (uses(USES_GROUPS) && r->flags & RULE_HAS_GUARANTEE &&
	    read_bucket(r, slot, BUCKET_GUARANTEE, &m)) {
		m.charges |= CHARGE_GUARANTEE;
		answer |= WITHIN_GUARANTEE;
	}
	if (request & ONLY_LOOK)
		return place_unchanged(&at) ? answer : RED | CONTENDED;

	if (!lock_place(&at))
		return RED | CONTENDED;
	if (at.claims)
		store_key(slot, &at.at.set->tag[at.way], s, k);
	charge(r, slot, &m);
	unlock_place(&at, s);
	return answer;
}

/* Looks the rule up afresh, since a try can fail for having met a later edit. */
__noinline __s32 try_level(struct packet *p, __u32 index, __u32 request)
{
	const struct rule *r = rule_at(index);
	struct shape s = { BUCKET_COUNT, 0 };
	struct key k = {};
	__u64 rest[MAX_KEY_WORDS - 1] = {};

	if (!p || !r)
		return RED | CONTENDED;
	if (uses(USES_KEYS) && r->key_words && !(request & USE_SHARED_SET)) {
		s = shape_of(r);
		if (!cut_key(p, r, s, rest, &k))
			return RED | CONTENDED;
	}
	return try_meter(r, p, s, &k, request);
}

/* A packet's visit to one level. */
struct visit {
	struct packet *packet;
	__u32 index;
	__u16 request;
	__u16 answer;
};

/* Returns true once the answer is final. */
static __always_inline bool settle_overflow(struct visit *v)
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

/* Removes what stood in the last try's way, and tries again. Stops the loop at a final answer. */
static __s64 try_again(__u32 attempt, struct visit *v)
{
	if (v->answer == (RED | OVERFLOWED)) {
		if (settle_overflow(v))
			return 1;
		v->request |= USE_SHARED_SET;
	}
	/* A set stays ahead only of a program that has been swapped out, so waiting is no use. */
	if (v->packet->outdated && catch_up(v->index, v->packet->outdated) && attempt > 2)
		return 1;
	v->packet->outdated = 0;
	v->answer = try_level(v->packet, v->index, v->request);
	if (!(v->request & USE_SHARED_SET))
		return !(v->answer & (CONTENDED | OVERFLOWED));
	v->answer |= OVERFLOWED;
	return !(v->answer & CONTENDED);
}

/* Meters a packet at one level, and applies that level's overflow setting. */
static __always_inline __u32 visit(struct packet *p, __u32 index, __u32 request)
{
	__u32 answer = try_level(p, index, request);

	if (likely(!(answer & (CONTENDED | OVERFLOWED))))
		return answer;
	struct visit v = { p, index, request, answer };

	bpf_loop(MAX_TRIES, try_again, &v, 0);
	return v.answer;
}
