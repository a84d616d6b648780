/* SPDX-License-Identifier: MIT */
/* What is asked of a level, which is a rule or a group, and what it answers. */
#pragma once

#include "packet/packet.h"

/* An answer is a colour with any of these. A packet that has to wait is yellow. */
enum answer {
	COLOR_MASK = 3,
	/* In place of a colour: nothing has changed, and the level has to be asked again. */
	UNDECIDED = 3,
	/* Another CPU was at the set. A request can say so too. */
	COLLIDED = 1 << 2,
	WITHIN_GUARANTEE = 1 << 3,
	OVERFLOWED = 1 << 4,
	/* No retry decided, so the packet is refused. */
	CONTENDED = 1 << 5,
	MUST_DROP = 1 << 6,
	BY_GROUP = 1 << 7,
	/* Refused on the word of this CPU's lease. */
	DRY = 1 << 8,
	/* The flow's count of refusals is due to rise, but the request forbade that. */
	UNNOTED = 1 << 9,
	/* The packet is to be marked, so that its sender slows down. */
	CONGESTED = 1 << 10,
};

enum request {
	/* Judge, but take no tokens. */
	ONLY_LOOK = 1 << 0,
	/* With ONLY_LOOK: take tokens after all, if the level's guarantee covers the packet. */
	UNLESS_GUARANTEED = 1 << 1,
	/* A guarantee below this level covers the packet. */
	IS_ASSURED = 1 << 3,
	/* The level is a group, and the walk is looking at it, or charging it. */
	FIRST_CLIMB = 1 << 4,
	SECOND_CLIMB = 1 << 5,
	/* The walk goes on after a retry, which has left the level's answer in the visit. */
	IS_ANSWERED = 1 << 6,

	/* A retry adds these, for one level. */
	USE_SHARED_SET = 1 << 7,
	MIND_IOUS = 1 << 8,
	READ_IF_HELD = 1 << 9,
	OF_ONE_LEVEL = COLLIDED | USE_SHARED_SET | MIND_IOUS | READ_IF_HELD,
};

static __always_inline enum color color_of(__u32 answer)
{
	return answer & COLOR_MASK;
}

static __always_inline bool is_undecided(__u32 answer)
{
	return (answer & COLOR_MASK) == UNDECIDED;
}

static __always_inline bool is_climbing(__u32 request)
{
	return request & (FIRST_CLIMB | SECOND_CLIMB);
}

static __always_inline bool only_looks(__u32 request, __u32 answer)
{
	return request & ONLY_LOOK && !(request & UNLESS_GUARANTEED && answer & WITHIN_GUARANTEE);
}
