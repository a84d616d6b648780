/* SPDX-License-Identifier: MIT */
/* What is asked of a level, which is a rule or a group, and what it answers. */
#pragma once

#include "packet/packet.h"

/* An answer is a colour with any of these. */
enum answer {
	COLOR_MASK = 3,
	/* In place of a colour: the try has changed nothing, and another may decide. */
	UNDECIDED = 3,
	/* The try met another CPU at the set. */
	COLLIDED = 1 << 2,
	WITHIN_GUARANTEE = 1 << 3,
	OVERFLOWED = 1 << 4,
	/* No try decided, so the packet is refused. */
	CONTENDED = 1 << 5,
	MUST_DROP = 1 << 6,
	BY_GROUP = 1 << 7,
	/* Refused on the word of this CPU's lease. */
	DRY = 1 << 8,
	/* The flow's count of refusals is due to rise, but the request forbade that. */
	UNNOTED = 1 << 9,
};

/* A request is any of these, and COLLIDED if an earlier try did. */
enum request {
	/* Judge, but take no tokens. */
	ONLY_LOOK = 1 << 0,
	/* Do not note a refusal either. */
	LEAVE_NO_TRACE = 1 << 1,
	/* With ONLY_LOOK: take tokens after all, if the level's guarantee covers the packet. */
	UNLESS_GUARANTEED = 1 << 3,
	/* A guarantee below this level covers the packet. */
	IS_ASSURED = 1 << 4,
	USE_SHARED_SET = 1 << 5,
	/* A set's holder seems to be paused, so do without its lock. */
	MAY_BORROW = 1 << 6,
	/* With MAY_BORROW: leave room for what the holder may be about to charge. */
	ALLOW_FOR_HOLDER = 1 << 7,
	/* The packet can wait, so the steps of step.h stand in for the meter. */
	FOR_SHAPER = 1 << 12,
};

static __always_inline enum color color_of(__u32 answer)
{
	return answer & COLOR_MASK;
}

static __always_inline bool is_undecided(__u32 answer)
{
	return (answer & COLOR_MASK) == UNDECIDED;
}
