/* SPDX-License-Identifier: MIT */
/* The strangers that have sent lately, which tell a source that keeps sending from a forged one.
 *
 * Bots keep sending too, and the first few of them would keep everybody else out for ever. So a
 * source that is back is favoured only while others seem forged. To find that out, the source of a
 * packet is watched now and then: doubt rises at once, and falls by more when it returns. */
#pragma once

#include "fair/drain.h"
#include "layout/heap.h"
#include "packet/packet.h"

enum {
	/* In nanoseconds: between two refused packets that leave a trace, and two that are watched.
	 */
	SHORT_PACE = 60000,
	WATCH_PACE = 16000000,
	/* Doubt is high while over a third of the packets come from sources that never return. */
	DOUBT_ON_WATCH = 2,
	DOUBT_ON_RETURN = 3,
	MOST_DOUBT = 64,

	/* A caller is a part of its hash, the tick of its last packet in eight bits, and these. */
	CALLER_IS_BACK = 1 << 0,
	CALLER_IS_WATCHED = 1 << 1,
	CALLER_FLAGS = CALLER_IS_BACK | CALLER_IS_WATCHED,
	CALLER_TICK_SHIFT = 2,
	CALLER_TAG_SHIFT = 10,
	/* With either flag, it keeps its place for so long. */
	CALLER_HOLD_TICKS = 32,
};

static __always_inline __u32 tick_of(__u64 now)
{
	return now >> TICK_SHIFT;
}

/* Another CPU may have written a later tick. */
static __always_inline __u32 ticks_since(__u32 then, __u32 tick)
{
	__s32 age = tick - then;

	return age > 0 ? age : 0;
}

static __always_inline bool is_due(__u64 last, __u64 now, __u64 pace)
{
	return now >= last + pace;
}

static __always_inline struct newcomers_head *newcomers_of(const struct rule *r)
{
	return heap_at(r->fair.newcomers);
}

/* The two places that a source may have. */
static __always_inline __u32 *callers_at(const struct rule *r, __u64 hash)
{
	const __u64 pairs = UNIT_BYTES / sizeof(__u32[2]);
	const __u64 pair = hash * setting(hash_seed[0][0]) >> (64 - CALLER_PAIR_BITS);
	__u32 *unit = heap_at(r->fair.newcomers + FIRST_CALLER + pair / pairs);

	return likely(unit) ? unit + pair % pairs * 2 : NULL;
}

static __always_inline __u32 as_caller(__u64 hash, __u64 now)
{
	__u32 tag = hash >> (32 - CALLER_PAIR_BITS + CALLER_TAG_SHIFT);

	return tag << CALLER_TAG_SHIFT | (__u8)tick_of(now) << CALLER_TICK_SHIFT;
}

/* The source's entry, or 0. */
static __always_inline __u32 find_caller(const __u32 *pair, __u32 caller)
{
	__u32 first = pair[0], second = pair[1];

	if (!((first ^ caller) >> CALLER_TAG_SHIFT))
		return first;
	return (second ^ caller) >> CALLER_TAG_SHIFT ? 0 : second;
}

static __always_inline __u64 silence_of(__u32 entry, __u32 caller)
{
	return (__u8)((caller >> CALLER_TICK_SHIFT) - (entry >> CALLER_TICK_SHIFT));
}

/* How readily a place is given to a caller, or 0 for not at all. */
static __always_inline __u64 readiness(__u32 entry, __u32 caller)
{
	__u64 silence = silence_of(entry, caller);

	if (!((entry ^ caller) >> CALLER_TAG_SHIFT))
		return ~0U;
	return entry & CALLER_FLAGS && silence < CALLER_HOLD_TICKS ? 0 : 1 + silence;
}

/* Returns whether there was a place. */
__noinline __s32 note_caller(const struct rule *r, __u64 hash, __u32 caller)
{
	__u32 *pair = r ? callers_at(r, hash) : NULL;

	if (!pair)
		return false;
	__u64 first = readiness(pair[0], caller), second = readiness(pair[1], caller);

	if (!first && !second)
		return false;
	/* The hash breaks a tie, or a flood would use only one place of each pair. */
	if (2 * first + (caller >> CALLER_TAG_SHIFT) % 2 > 2 * second)
		pair[0] = caller;
	else
		pair[1] = caller;
	return true;
}

/* entry is the source's, or 0. */
__noinline __s32 follow_caller(const struct rule *r, __u64 hash, __u64 now, __u32 entry)
{
	struct newcomers_head *head = r ? newcomers_of(r) : NULL;
	__u32 caller = as_caller(hash, now) | (entry ? CALLER_IS_BACK : 0);

	if (!head)
		return 0;
	if (entry & CALLER_IS_WATCHED)
		head->doubt = above(head->doubt, DOUBT_ON_RETURN);
	if (!entry)
		head->noted_at = now;
	if (!is_due(head->watched_at, now, WATCH_PACE))
		return note_caller(r, hash, caller);
	head->watched_at = now;
	if (note_caller(r, hash, caller | CALLER_IS_WATCHED))
		head->doubt = at_most(head->doubt + DOUBT_ON_WATCH, MOST_DOUBT);
	return 0;
}

/* Returns whether a stranger in a shortage has been here before. */
static __always_inline bool meet_caller(const struct rule *r, const struct newcomers_head *head,
					__u64 hash, __u64 now)
{
	const __u32 *pair = callers_at(r, hash);

	if (unlikely(!pair))
		return false;
	__u32 caller = as_caller(hash, now), entry = find_caller(pair, caller);
	bool is_news = entry ? (entry & CALLER_FLAGS) != CALLER_IS_BACK ||
				       silence_of(entry, caller) >= CALLER_HOLD_TICKS / 2 :
			       is_due(head->noted_at, now, SHORT_PACE);

	if (unlikely(is_news || is_due(head->watched_at, now, WATCH_PACE)))
		follow_caller(r, hash, now, entry);
	return entry;
}

/* Returns the source's entry, or else gives it one and returns 0. */
static __always_inline __u32 enter_caller(const struct rule *r, __u64 hash, __u64 now)
{
	const __u32 *pair = callers_at(r, hash);
	__u32 caller = as_caller(hash, now), entry = pair ? find_caller(pair, caller) : 0;

	if (!entry)
		note_caller(r, hash, caller);
	return entry;
}

static __always_inline bool seem_forged(const struct newcomers_head *head)
{
	return head->doubt > MOST_DOUBT / 2;
}
