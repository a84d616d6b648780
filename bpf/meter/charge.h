/* SPDX-License-Identifier: MIT */
/* Makes a meter's judgement hold: proves that its reading stands, and takes the tokens. */
#pragma once

#include "meter/answer.h"
#include "meter/flows.h"
#include "meter/meter.h"

static __always_inline __u32 if_unchanged(const struct place *at, __u32 answer)
{
	return place_unchanged(at) ? answer : UNDECIDED | COLLIDED;
}

/* Only flows count their refusals here. For a shared bucket, the rule's counters do. */
static __always_inline __u32 refuse(const struct place *at, struct shape s, __u32 request)
{
	if (!s.key_words || at->claims || !samples_refusal(*at->tag, at->now))
		return if_unchanged(at, RED);
	if (request & (LEAVE_NO_TRACE | MAY_BORROW))
		return if_unchanged(at, RED | UNNOTED);
	if (!lock_place(at))
		return UNDECIDED | COLLIDED;
	*at->tag += TAG_REFUSAL;
	unlock_place(at, s);
	return RED;
}

/* The one place that takes tokens from a bucket. On success the caller must unlock the place. */
static __always_inline bool lock_and_charge(const struct rule *r, const struct place *at,
					    struct shape s, const struct key *k,
					    const struct reading *m, bool is_plain)
{
	if (unlikely(!lock_place(at)))
		return false;
	if (at->claims)
		store_key(at->slot, at->tag, s, k);
	charge(r, at->slot, m, is_plain);
	return true;
}
