/* SPDX-License-Identifier: MIT */
/* The line of a group with fair: children.
 *
 * Shares fall only as the group's bucket drains, so when children start, they add up to more than
 * the rate for a while. The line is a plain queue that holds the packets back meanwhile. It is a
 * little faster than the group, so it is empty once the shares have settled. */
#pragma once

#include "fair/children.h"
#include "meter/answer.h"

/* In nanoseconds. */
enum {
	LINE_BURST = 2000000,
	/* A packet that skips the line pays so many turns, out of the allowance. */
	SKIP_PRICE = 3,
	SKIP_ALLOWANCE = 50000000,
	/* For each such time of the allowance that is used, a child has to be idle for a turn. */
	IDLE_STEP_BITS = 21,
};

struct line {
	__u64 free_at, skips_until;
};

/* The line takes the place of the group's second bucket. */
struct lined_slot {
	struct bucket own;
	struct line line;
};

static __always_inline bool has_line(const struct rule *group)
{
	return relies_on(USES_FAIR_CHILDREN) && group->flags & RULE_FAIR_TO_CHILDREN;
}

/* The line's end, or 0 for a quiet child: one whose last packet has left a while ago. A merged
 * frame is no sign of quiet. */
static __always_inline __u64 place_in(const struct line *line, const struct account *a,
				      const struct packet *p, __u64 turn, __u64 now)
{
	__u64 used = above(line->skips_until, now);

	if (segments_of(p) == 1 && used <= SKIP_ALLOWANCE &&
	    a->leaves_line_at + (turn * used >> IDLE_STEP_BITS) <= now)
		return 0;
	return above(line->free_at, LINE_BURST);
}

__noinline __u64 ready_in_line(const struct rule *group, const struct packet *p,
			       const struct lined_slot *b, __u64 now)
{
	const struct account *a = p ? account_of(rule_at(p->child)) : NULL;

	if (!group || !b || !a)
		return 0;
	__u64 place = place_in(&b->line, a, p, turn_of(group->limit, cost_of(group, p)), now);

	return place > now ? place : 0;
}

/* Under the group's lock, once its bucket has been charged. A guaranteed packet need not wait for
 * the line, but lengthens it. */
__noinline __s32 join_line(const struct rule *group, const struct packet *p, struct lined_slot *b,
			   __u64 now, __u32 request)
{
	struct account *a = p ? account_of(rule_at(p->child)) : NULL;

	if (!group || !b || !a)
		return 0;
	struct line *line = &b->line;
	__u64 turn = turn_of(group->limit, cost_of(group, p));
	__u64 place = at_least(place_in(line, a, p, turn, now), now);

	a->leaves_line_at =
		at_least(at_least(a->leaves_line_at, now), at_most(place, p->delay.departure));
	if (!(request & IS_ASSURED) && line->free_at > now + LINE_BURST) {
		if (place + LINE_BURST < line->free_at)
			line->skips_until = at_least(line->skips_until, now) + SKIP_PRICE * turn;
		/* The share is still too large, and behind the line the bucket would drain slowly.
		 */
		else if (place > a->paid_until)
			b->own.full_at += turn / 4;
	}
	line->free_at = at_most(at_least(line->free_at, now) + turn - turn / 16,
				now + 2 * group->longest_wait + turn);
	return 0;
}
