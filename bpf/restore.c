// SPDX-License-Identifier: MIT
/* Puts saved buckets and bans into the sets of one rule, a flow in each run.
 *
 * It takes a flow's place as a packet does, so it may run under traffic. The loader cannot do that
 * itself: if it were killed, the set would stay locked. */

#include "layout/restore.h"
#include "meter/edit.h"
#include "meter/place.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline bool owes_more(const struct bucket *a, const struct bucket *b)
{
	return a->full_at > b->full_at ||
	       (a->full_at == b->full_at && (__s64)a->offset > (__s64)b->offset);
}

/* The windows of two boots end at different times. That with the larger count keeps its end. */
static __always_inline void tighten_window(const struct rule *r, struct bucket *slot,
					   const struct bucket *saved, __u64 now)
{
	bool slides = r->meter == METER_SLIDING_WINDOW;
	struct bucket this = { saved->full_at, 0 };
	__u64 before = 0;

	if (now < slot[BUCKET_COMMITTED].full_at) {
		this = slot[BUCKET_COMMITTED];
		before = slot[BUCKET_SECOND].offset;
	} else if (slides && now < slot[BUCKET_SECOND].full_at) {
		this.full_at = slot[BUCKET_SECOND].full_at;
		before = slot[BUCKET_COMMITTED].offset;
	}
	if (saved->offset > this.offset)
		this = *saved;
	slot[BUCKET_COMMITTED] = this;
	if (slides)
		slot[BUCKET_SECOND] =
			(struct bucket){ this.full_at + r->window,
					 larger(before, saved[BUCKET_SECOND].offset) };
}

__noinline __s32 tighten(const struct rule *r, struct packet *p, const struct saved_flow *saved)
{
	struct place at;

	if (!r || !p || !saved || !reopen_place(r, &p->visit, &at))
		return false;
	struct slot_size s = slot_size_in(r, &p->visit);
	__u64 windows = !r->window ? 0 : r->meter == METER_SLIDING_WINDOW ? 2 : 1;

	if (!occupy_place(&at, s, &KEY_IN(&p->visit)))
		return false;
	if (windows && saved->bucket[BUCKET_COMMITTED].full_at > at.now)
		tighten_window(r, at.slot, saved->bucket, at.now);
	/* The last first: RFC 2697's second must never be seen to owe less than the other. */
#pragma unroll
	for (__u64 i = BUCKET_COUNT; i-- > 0;)
		if (i >= windows && i < s.buckets && owes_more(&saved->bucket[i], &at.slot[i]))
			at.slot[i] = saved->bucket[i];
	unlock_place(&at, s);
	return true;
}

/* A flow that meets an obstacle stays the next one. */
SEC("socket")
__s32 policer(__unused struct __sk_buff *frame)
{
	struct restoring *work = (void *)address_of(PLACEHOLDER_SCRATCH);
	struct packet *p = (void *)work->packet;
	const struct rule *r = &work->rule;
	__u64 next = work->next;

	if (next >= work->count || next >= RESTORE_BATCH)
		return 0;
	struct saved_flow *saved = &work->flow[next];

	__builtin_memcpy(p->field, saved->key, sizeof(saved->key));
	p->family = saved->family;
	p->now = work->now;
	p->visit.request = MIND_IOUS | (saved->family == FAMILY_NONE ? USE_SHARED_SET : 0);
	if (find_place(r, p))
		saved->is_placed = tighten(r, p, saved);
	else if (p->visit.obstacle == SET_IS_OUTDATED)
		catch_up(r, p->visit.at);
	if (saved->is_placed || p->visit.obstacle == NO_ROOM)
		work->next++;
	return 0;
}
