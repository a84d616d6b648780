/* SPDX-License-Identifier: MIT */
/* Bans. Each slot of a rule that bans has one more bucket, which is not full until the ban ends.
 * So the flow keeps its slot that long, as it would for a debt. */
#pragma once

#include "meter/charge.h"

/* The shared set, which the flows that overflow use, bans nobody. */
static __always_inline bool may_ban(const struct rule *r, struct shape s)
{
	return s.key_words && s.buckets > 1 && uses(USES_BANS) && r->ban;
}

/* It follows the meter's one or two buckets. */
static __always_inline __u64 *ban_end(struct bucket *slot, struct shape s)
{
	return &slot[1 + (s.buckets & 1)].full_at;
}

static __always_inline bool is_banned(const struct place *at, struct shape s)
{
	return at->now < *ban_end(at->slot, s);
}

/* Refuses the packet, and bans its flow from now on. */
static __always_inline __u32 ban(const struct rule *r, const struct place *at, struct shape s,
				 const struct key *k)
{
	if (!lock_place(at))
		return UNDECIDED | COLLIDED;
	if (at->claims)
		store_key(at->slot, at->tag, s, k);
	if (samples_refusal(*at->tag, at->now))
		*at->tag += TAG_REFUSAL;
	*ban_end(at->slot, s) = at->now + r->ban;
	unlock_place(at, s);
	return RED;
}
