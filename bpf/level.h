/* SPDX-License-Identifier: MIT */
/* Meters a packet at one level, a rule or a group, as one atomic step. */
#pragma once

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

/* One try. Unless general, the rule is a two-colour bucket with no parent. */
static __always_inline __u32 try_meter(const struct rule *r, const struct packet *p, struct shape s,
				       const struct key *k, bool general, __u32 request)
{
	struct place at = { .now = p->now };
	enum search found = search(r, s, general, k, &at);

	if (unlikely(found != FOUND))
		return found == NO_ROOM ? RED | OVERFLOWED : RED | CONTENDED;

	struct bucket *slot = slot_at(at.at.set, s, at.way);
	struct reading m = { .now = at.now,
			     .cost = r->flags & RULE_COUNTS_BYTES ? p->cost_in_bytes : 1 };
	enum meter meter = general ? r->meter : METER_TWO_COLOR;
	bool color_aware = general && uses(USES_SECOND_BUCKETS) && r->flags & RULE_COLOR_AWARE;
	__u32 answer = judge(r, meter, slot,
			     color_aware ? color_of_dscp(p->field[FIELD_DSCP]) : GREEN, &m);
	bool overdraws = answer == RED && general && uses(USES_GROUPS) && request & IS_ASSURED;

	if (overdraws)
		answer = GREEN;
	if (answer == RED)
		return refuse(&at, s, request);
	if (general && uses(USES_GROUPS) && r->flags & RULE_HAS_GUARANTEE &&
	    read_bucket(r, slot, BUCKET_GUARANTEE, &m)) {
		m.charges |= CHARGE_GUARANTEE;
		answer |= WITHIN_GUARANTEE;
	}
	if (request & ONLY_LOOK)
		return place_unchanged(&at) ? answer : RED | CONTENDED;

	if (!lock_place(&at))
		return RED | CONTENDED;
	if (at.claims)
		take_slot(&at, s, k);
	if (overdraws)
		set_debt(slot, r->limit, m.now,
			 overdrawn(m.debt[BUCKET_COMMITTED], m.cost, r->limit));
	charge(r, meter, slot, &m);
	unlock_place(&at, s);
	return answer;
}

/* Looks the rule up afresh, since a try can fail for having met a later edit. */
__noinline __s32 try_level(const struct packet *p, __u32 index, __u32 request)
{
	const struct rule *r = rule_at(index);
	struct shape s = { BUCKET_COUNT, 0 };
	struct key k = {};

	if (!p || !r)
		return RED | CONTENDED;
	if (uses(USES_NARROW_KEYS | USES_WIDE_KEYS) && r->home_sets &&
	    !(request & USE_SHARED_SET)) {
		const struct key_layout *layout = table_at(r->key_layout);

		if (!layout)
			return RED | CONTENDED;
		s.buckets = uses(USES_SECOND_BUCKETS) ? r->slot_buckets : 1;
		s.key_words = uses(USES_WIDE_KEYS) ? layout->words : 1;
		if (s.buckets > 2 || s.key_words > MAX_KEY_WORDS || !cut_key(p, layout, s, &k))
			return RED | CONTENDED;
	}
	return try_meter(r, p, s, &k, true, request);
}

struct retry {
	const struct packet *packet;
	__u32 index;
	__u32 request;
	__u32 answer;
};

static __s64 retry_level(__u32 attempt, struct retry *again)
{
	again->answer = try_level(again->packet, again->index, again->request);
	return !(again->answer & CONTENDED);
}

static __always_inline __u32 insist(const struct packet *p, __u32 index, __u32 request)
{
	struct retry again = { p, index, request, try_level(p, index, request) };

	if (unlikely(again.answer & CONTENDED))
		bpf_loop(MAX_TRIES, retry_level, &again, 0);
	return again.answer;
}

/* Meters a packet at one level, and applies that level's overflow setting. */
__noinline __s32 visit(const struct packet *p, __u32 index, __u32 request)
{
	__u32 answer = insist(p, index, request);

	if (likely(!(answer & OVERFLOWED)))
		return answer;
	const struct rule *r = rule_at(index);

	if (!r || r->flags & RULE_OVERFLOW_DROPS)
		return request & IS_ASSURED ? GREEN | OVERFLOWED : RED | OVERFLOWED | MUST_DROP;
	if (r->flags & RULE_OVERFLOW_PASSES)
		return GREEN | OVERFLOWED;
	return insist(p, index, request | USE_SHARED_SET) | OVERFLOWED;
}
