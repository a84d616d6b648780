/* SPDX-License-Identifier: MIT */
/* The ordinary charge: a meter judges the packet, and the judgement is then made to hold. */
#pragma once

#include "meter/meter.h"
#include "meter/place.h"

/* Under the lock. */
static __always_inline void note_refusal(const struct place *at)
{
	if (samples_refusal(*at->tag, at->now))
		*at->tag += TAG_REFUSAL;
}

/* Only flows count their refusals here. For a shared bucket, the rule's counters do. */
static __always_inline __u32 refuse(const struct place *at, struct slot_size s, __u32 request)
{
	if (!s.key_words || at->claims || !samples_refusal(*at->tag, at->now))
		return if_unchanged(at, RED);
	if (request & (FIRST_CLIMB | READ_IF_HELD))
		return if_unchanged(at, RED | UNNOTED);
	if (!lock_place(at))
		return UNDECIDED | COLLIDED;
	*at->tag += TAG_REFUSAL;
	unlock_place(at, s);
	return RED;
}

/* Proves that the reading behind an answer still stands, and takes the tokens if it is to. */
static __always_inline __u32 settle(const struct rule *r, const struct place *at,
				    struct slot_size s, const struct key *k,
				    const struct reading *m, __u32 request, __u32 answer,
				    bool is_plain)
{
	if (unlikely(answer == RED))
		return refuse(at, s, request);
	if (only_looks(request, answer))
		return if_unchanged(at, answer);
	if (!occupy_place(at, s, k))
		return UNDECIDED | COLLIDED;
	charge(r, at->slot, m, is_plain);
	unlock_place(at, s);
	return answer;
}

/* Judges the visit's reading at the place that was found, and heeds guarantees. */
__noinline __s32 judge_visit(const struct rule *r, struct packet *p)
{
	struct place at;

	if (!r || !p || !reopen_place(r, &p->visit, &at))
		return RED;
	struct reading *m = &p->visit.reading;
	__u32 answer = judge(r, at.slot, m);

	if (answer == RED && p->visit.request & IS_ASSURED)
		answer = charged(m, CHARGE_OVERDRAFT, GREEN);
	if (answer != RED && uses(USES_GUARANTEES) && r->flags & RULE_HAS_GUARANTEE &&
	    holds(r, at.slot, BUCKET_GUARANTEE, m)) {
		m->charges |= CHARGE_GUARANTEE;
		answer |= WITHIN_GUARANTEE;
	}
	return answer;
}

__noinline __s32 settle_visit(const struct rule *r, struct packet *p, __u32 answer)
{
	struct place at;

	if (!r || !p || !reopen_place(r, &p->visit, &at))
		return UNDECIDED;
	const struct visit *v = &p->visit;

	return settle(r, &at, slot_size_in(r, v), &KEY_IN(v), &v->reading, v->request, answer,
		      false);
}
