/* SPDX-License-Identifier: MIT */
/* Gets packets past a CPU that is paused while it holds a set, as a virtual CPU can be.
 *
 * The set can still be read, and shows the bucket before or after the holder's charge. A packet
 * passes if there is room for it, for that charge and for what its flow has borrowed so far. It
 * then adds its cost to the flow's IOU, which takes one atomic step. Once the set is free, the
 * flow's next packet charges the IOU before anything else. */
#pragma once

#include "cpus/lease.h"
#include "cpus/set.h"
#include "packet/wire.h"

static __always_inline struct iou_row *row_of(const struct visit *v)
{
	__u64 row = (v->home * 0x9e3779b1U >> 16) % IOU_ROWS;

	return heap_at(setting(ious) + row * (sizeof(struct iou_row) / UNIT_BYTES));
}

static __always_inline __u64 owed_in(const struct iou *iou, __u64 word, __u64 now)
{
	fence();
	return now < *(const volatile __u64 *)&iou->void_at ? (__u32)word : 0;
}

static __always_inline __u64 word_of(const struct iou *iou)
{
	return *(const volatile __u64 *)&iou->word;
}

/* Returns what the flow owes, and notes where its IOU is or could be. Two CPUs may each start one,
 * so it adds up all that bear its name. */
static __always_inline __u64 find_iou(struct packet *p)
{
	struct iou_row *row = row_of(&p->visit);

	if (!row)
		return 0;
	struct visit *v = &p->visit;
	__u64 total = 0;

	v->iou_way = WAYS;
#pragma nounroll
	for (__u32 way = 0; way < WAYS; way++) {
		__u64 word = word_of(&row->of[way]), owed = owed_in(&row->of[way], word, p->now);
		bool is_ours = owed && word >> 32 == v->name;

		if (is_ours || (!owed && v->iou_way == WAYS)) {
			v->iou_way = way;
			v->iou = word;
		}
		if (is_ours)
			total += owed;
	}
	return total;
}

/* The most that a set's holder can be about to charge: a frame, and a lease. */
static __always_inline __u64 largest_charge(const struct rule *r)
{
	enum {
		LARGEST_FRAME = 1 << 16,
		MOST_SEGMENTS = 64
	};
	__u64 frame = r->flags & RULE_COUNTS_BYTES ? LARGEST_FRAME :
		      frames_merge()		   ? MOST_SEGMENTS :
						     1;

	return frame + (r->leases ? r->limit[BUCKET_COMMITTED].burst >> (LEAST_TERM_SHIFT - 1) : 0);
}

/* Adds the packet's cost to the IOU that was found. Returns false if the flow may have been
 * charged since its home set was read. */
__noinline __s32 borrow(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return false;
	const struct visit *v = &p->visit;
	struct iou_row *row = row_of(v);
	struct set *home = heap_at(v->home);
	__u64 tokens = (v->owed ? (__u32)v->iou : 0) + cost_of(r, p);

	if (!row || !home || v->iou_way == WAYS || tokens >> 32)
		return false;
	struct iou *iou = &row->of[v->iou_way % WAYS];
	__u32 version = v->home_version;

	iou->void_at = v->reading.now + r->longest_refill;
	if (!__sync_bool_compare_and_swap(&iou->word, v->iou, (__u64)v->name << 32 | tokens))
		return false;
	__sync_fetch_and_or(&home->edit, SET_OWES);
	fence();
	/* Only a spill set is held. A new version sends the home set's readers to the IOU. */
	if (!(version & 1))
		return __sync_bool_compare_and_swap(&home->version, version, version + 2);
	return version_of(home) == version;
}

/* Under the home set's lock: takes off the IOU what has just been charged, if anything. The set
 * owes no more once its row is empty. */
__noinline __s32 repaid(struct packet *p, __u64 tokens)
{
	struct iou_row *row = p ? row_of(&p->visit) : NULL;
	struct set *home = p ? heap_at(p->visit.home) : NULL;

	if (!row || !home)
		return 0;
	fence();
	if (tokens)
		__sync_fetch_and_add(&row->of[p->visit.iou_way % WAYS].word, -tokens);
	__sync_fetch_and_and(&home->edit, ~SET_OWES);
	for (__u32 way = 0; way < WAYS; way++)
		if (owed_in(&row->of[way], word_of(&row->of[way]), p->now))
			__sync_fetch_and_or(&home->edit, SET_OWES);
	return 0;
}
