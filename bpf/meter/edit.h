/* SPDX-License-Identifier: MIT */
/* Brings a set's buckets from a rule's previous limits to its present ones. */
#pragma once

#include "shape/loan.h"
#include "cpus/set.h"

/* value * to / from, rounded down, for value < from < 2^63. Long division, with no branch
 * for the verifier to follow. */
static __always_inline __u64 rescale(__u64 value, __u64 from, __u64 to)
{
	__u64 quotient = 0, rest = 0;

#pragma nounroll
	for (__u32 half = 0; half < 2 * 64; half++) {
		if (half % 2 == 0) {
			quotient <<= 1;
			rest <<= 1;
		} else {
			__u64 bit = (__s64)to >> 63;

			barrier_var(bit);
			rest += value & bit;
			to <<= 1;
		}
		__u64 reached = (__s64)(from - 1 - rest) >> 63;

		barrier_var(reached);
		rest -= from & reached;
		quotient -= reached;
	}
	return quotient;
}

/* The bucket keeps its tokens, up to the new burst. */
__noinline __s32 convert_bucket(struct bucket *b, const struct limit *before,
				const struct limit *after, __u64 now)
{
	if (!b || !before || !after || !after->num)
		return 0;
	if (before->num == after->num && before->den == after->den && before->burst == after->burst)
		return 0;
	/* A guarantee that the edit added. */
	if (!before->num) {
		b->full_at = 0;
		return 0;
	}
	__u64 debt = debt_of(b, before, now);
	__u64 owed = debt ? (debt - 1) / before->den + 1 : 0;
	__u64 part = owed * before->den - debt;
	__s64 missing = owed + after->burst - before->burst;

	if (missing <= 0) {
		debt = 0;
	} else if ((__u64)missing > 2 * after->burst) {
		debt = 2 * after->burst * after->den;
	} else {
		if (part && before->den != after->den)
			part = rescale(part, before->den, after->den);
		debt = missing * after->den - part;
	}
	set_debt(b, after, now, debt);
	return 0;
}

/* A debt beyond empty stands for packets that wait. They leave at the times that they were given,
 * so the bucket is out of that debt when it would have been. Returns false if it has none. */
__noinline __s32 keep_schedule(struct bucket *b, const struct limit *before,
			       const struct limit *after, __u64 now)
{
	if (!b || !before || !after || !before->num || !after->num)
		return false;
	__u64 debt = debt_of(b, before, now), empty = before->burst * before->den;

	if (debt <= empty)
		return false;
	debt -= empty;
	if (before->num != after->num || before->den != after->den)
		debt = after->num * smaller(smaller(time_to_gain(before, debt), LONGEST_MAX_DELAY),
					    (1ULL << 62) / after->num);
	set_debt(b, after, now, after->burst * after->den + debt);
	return true;
}

struct buckets {
	struct bucket of[BUCKET_COUNT];
};

__noinline __s32 convert_slot(const struct rule *r, struct buckets *all, __u64 buckets, __u64 now)
{
	if (!r || !all)
		return 0;
	struct bucket *slot = all->of;

#pragma unroll
	for (__u64 i = 0; i < BUCKET_COUNT; i++)
		if (i < buckets && !(uses(USES_DELAYS) && r->longest_wait &&
				     keep_schedule(&slot[i], &r->before[i], &r->limit[i], now)))
			convert_bucket(&slot[i], &r->before[i], &r->limit[i], now);

	/* A smaller excess burst caps the excess tokens, though the committed bucket has room. */
	const struct limit *l = &r->limit[BUCKET_COMMITTED];

	if (r->meter == METER_RFC2697 &&
	    debt_of(&slot[BUCKET_SECOND], l, now) < debt_of(&slot[BUCKET_COMMITTED], l, now))
		slot[BUCKET_SECOND] = slot[BUCKET_COMMITTED];
	return 0;
}

/* Does nothing if another CPU is at it, or has done it. Returns true if the set is the one ahead.
 */
__noinline __s32 catch_up(const struct rule *r, __u32 address)
{
	struct view v;

	if (!r || !begin_reading(&v, address) || is_held(&v))
		return 0;
	struct slot_size s = address == r->sets ? SHARED_SLOT : slot_size_of(r);
	__s32 missed = r->edit - edit_of(v.set);
	bool takes_back = missed == -1 && r->flags & RULE_TAKES_SETS_BACK;

	if (missed < 0 && !takes_back)
		return true;
	if (!missed || !lock(&v))
		return false;
	/* Packets that came while the edit was being published met the old limits. */
	__u64 now = v.set->clock > r->edited_at ? v.set->clock : r->edited_at;

#pragma nounroll
	for (__u64 way = 0; way < WAYS && (s.key_words || way == 0); way++) {
		struct bucket *slot = slot_at(v.set, s, way);

		if (slot_full_at(slot, s) <= now)
			continue;
		if (missed <= 1) {
			convert_slot(r, (struct buckets *)slot, s.buckets, now);
			continue;
		}
		/* The loader leaves a set this far behind only if it has had the time to fill. */
#pragma unroll
		for (__u64 i = 0; i < BUCKET_COUNT; i++)
			if (i < s.buckets && r->limit[i].num)
				slot[i].full_at = 0;
	}
	/* A ban that was restored may be longer than any that this rule has given. */
	if (s.key_words && v.set->spill_until > now)
		v.set->spill_until =
			larger(now + r->longest_refill, r->ban ? v.set->spill_until : 0);
	v.set->clock = now;
	/* A CPU that borrows may set SET_OWES meanwhile. */
	__sync_fetch_and_add(&v.set->edit, missed);
	unlock(&v);
	return 0;
}
