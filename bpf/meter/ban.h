/* SPDX-License-Identifier: MIT */
/* Bans. Each slot of a rule that bans has one more bucket, which is not full until the ban ends.
 * So the flow keeps its slot that long, as it would for a debt. */
#pragma once

#include "meter/ban_into.h"
#include "meter/charge.h"

/* The shared set, which the flows that overflow use, bans nobody. */
static __always_inline bool bans(const struct rule *r, const struct visit *v)
{
	return uses(USES_BANS) && r->ban && !(v->request & USE_SHARED_SET);
}

/* It follows the meter's one or two buckets. */
static __always_inline __u64 *ban_end(struct bucket *slot, struct slot_size s)
{
	return &slot[1 + (s.buckets & 1)].full_at;
}

static __always_inline bool is_banned(const struct place *at, struct slot_size s)
{
	return at->now < *ban_end(at->slot, s);
}

/* Refuses the packet, and bans its flow from now on unless it is banned already. */
__noinline __s32 ban(const struct rule *r, struct packet *p)
{
	struct place at;

	if (!r || !p || !reopen_place(r, &p->visit, &at))
		return UNDECIDED;
	struct slot_size s = slot_size_of(r);

	if (is_banned(&at, s))
		return refuse(&at, s, p->visit.request);
	if (!occupy_place(&at, s, &KEY_IN(&p->visit)))
		return UNDECIDED | COLLIDED;
	note_refusal(&at);
	*ban_end(at.slot, s) = at.now + r->ban;
	unlock_place(&at, s);
	if (uses(USES_BAN_INTO))
		list_ban(r, p, at.now);
	return RED;
}

__noinline __s32 judge_unless_banned(const struct rule *r, struct packet *p)
{
	struct place at;

	if (!r || !p || !reopen_place(r, &p->visit, &at))
		return RED;
	return bans(r, &p->visit) && is_banned(&at, slot_size_of(r)) ? RED : judge_visit(r, p);
}

static __always_inline __u32 charge_or_ban(const struct rule *r, struct packet *p)
{
	__u32 answer = judge_unless_banned(r, p);

	return answer == RED ? ban(r, p) : settle_visit(r, p, answer);
}
