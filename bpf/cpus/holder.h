/* SPDX-License-Identifier: MIT */
/* Gets packets past a CPU that is paused while it holds a set, as a virtual CPU can be.
 *
 * The set can still be read, and shows the bucket before or after the holder's charge. A packet
 * passes if there is room for it, for that charge and for what its flow has borrowed so far. It
 * then adds its cost to the flow's IOU, which takes one atomic step. Once the set is free, the
 * flow's next packet charges the IOU before anything else. */
#pragma once

#include "meter/anywhere.h"

static __always_inline struct iou_row *row_of(const struct visit *v)
{
	__u64 row = (v->home * 0x9e3779b1U >> 16) % IOU_ROWS;

	return heap_at(setting(ious) + row * (sizeof(struct iou_row) / UNIT_BYTES));
}

/* Returns what the flow owes, and notes where its IOU is or could be, and whether any other is in
 * the row. Two CPUs may each start one, so it adds up all that bear its name. */
__noinline __u64 find_iou(const struct rule *r, struct packet *p)
{
	const volatile struct iou_row *row = r && p ? row_of(&p->visit) : NULL;

	if (!row)
		return 0;
	struct iou_search *found = &p->visit.iou;
	__u64 total = 0;

	*found = (struct iou_search){ .name = r->sets + p->visit.hash + p->visit.family,
				      .way = WAYS };
#pragma nounroll
	for (__u32 way = 0; way < WAYS; way++) {
		__u64 word = row->of[way].word;

		fence();
		__u64 owed = p->now < row->of[way].void_at ? (__u32)word : 0;
		bool is_ours = owed && word >> 32 == found->name;

		if (is_ours || (!owed && found->way == WAYS)) {
			found->way = way;
			found->word = word;
		}
		found->in_row |= owed;
		total += is_ours ? owed : 0;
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

/* Adds the packet's cost to the IOU that was found, if the answer stands and asks for that. */
__noinline __s32 borrow(const struct rule *r, struct packet *p, __u64 owed, __u32 answer)
{
	struct place at;

	if (!r || !p || !reopen_place(r, &p->visit, &at) || !place_unchanged(&at))
		return UNDECIDED;
	const struct visit *v = &p->visit;

	if (answer == RED || only_looks(v->request, answer))
		return answer;
	struct iou_row *row = row_of(v);
	__u64 tokens = (owed ? (__u32)v->iou.word : 0) + cost_of(r, p);
	__u32 version = at.home.version;

	if (!row || v->iou.way == WAYS || tokens >> 32)
		return UNDECIDED;
	struct iou *iou = &row->of[v->iou.way % WAYS];

	iou->void_at = at.now + r->longest_refill;
	if (!__sync_bool_compare_and_swap(&iou->word, v->iou.word,
					  (__u64)v->iou.name << 32 | tokens))
		return UNDECIDED;
	__sync_fetch_and_or(&at.home.set->edit, SET_OWES);
	fence();
	/* If only a spill set is held, a new version sends the home set's readers to the IOU. */
	if (version & 1 ?
		    version_of(at.home.set) != version :
		    !__sync_bool_compare_and_swap(&at.home.set->version, version, version + 2))
		return UNDECIDED;
	return answer;
}

/* The holder's charge may or may not show yet. So a packet is refused only without allowing for
 * that, and passes only with. Between the two, it has to wait. */
static __always_inline __u32 meter_at_held_set(const struct rule *r, struct packet *p, __u64 owed)
{
	struct reading *m = &p->visit.reading;

	m->cost += owed;
	m->is_merged &= !owed;
	if (judge_unless_banned(r, p) == RED)
		return borrow(r, p, owed, RED);
	m->cost += largest_charge(r);
	m->is_merged = false;
	__u32 answer = judge_visit(r, p);

	if (color_of(answer) != GREEN || is_undecided(borrow(r, p, owed, answer)))
		return UNDECIDED;
	/* Another CPU may have started an IOU for the flow at the same moment. */
	if (owed || only_looks(p->visit.request, answer) || find_iou(r, p) == cost_of(r, p))
		return answer;
	return UNDECIDED;
}

/* Makes the charge that the reading holds, and takes it off the IOU under the same lock. */
__noinline __s32 repay(const struct rule *r, struct packet *p)
{
	struct iou_row *row = r && p ? row_of(&p->visit) : NULL;
	struct place at;

	if (!row || !reopen_place(r, &p->visit, &at))
		return UNDECIDED;
	const struct visit *v = &p->visit;
	struct slot_size s = slot_size_in(r, v);

	if (!occupy_place(&at, s, &KEY_IN(v)))
		return UNDECIDED;
	charge(r, at.slot, &v->reading, false);
	fence();
	__sync_fetch_and_add(&row->of[v->iou.way % WAYS].word, -v->reading.cost);
	/* The set owes no more once its row is empty. */
	__sync_fetch_and_and(&at.home.set->edit, ~SET_OWES);
	find_iou(r, p);
	if (v->iou.in_row)
		__sync_fetch_and_or(&at.home.set->edit, SET_OWES);
	unlock_place(&at, s);
	return UNDECIDED;
}

/* This try charges the IOU, and the next one the packet. */
static __always_inline __u32 charge_iou(const struct rule *r, struct packet *p, __u64 owed)
{
	struct visit *v = &p->visit;
	__u32 request = v->request;

	/* The tokens may have been borrowed since this packet read the clock. */
	v->reading = (struct reading){ .now = uses(USES_SUPPLIED_CLOCK) ? v->reading.now :
									  bpf_ktime_get_ns(),
				       .cost = owed ? (__u32)v->iou.word : 0 };
	v->request |= r->meter == METER_TWO_COLOR ? IS_ASSURED : 0;
	bool fits = judge_visit(r, p) != RED;

	v->request = request;
	return fits || !owed ? repay(r, p) : settle_visit(r, p, RED);
}

static __always_inline __u32 get_past_holder(const struct rule *r, struct packet *p)
{
	const struct visit *v = &p->visit;

	if (!find_place(r, p))
		return UNDECIDED;
	/* The IOU is read before the slot, and a repayment writes them the other way round. */
	__u32 version = v->home_version;
	__u64 owed = find_iou(r, p);

	fence();
	if (!find_place(r, p) || v->home_version != version)
		return UNDECIDED;
	price(r, p, &p->visit.reading);
	if ((v->home_version | v->at_version) & 1)
		return can_wait(p) ? UNDECIDED : meter_at_held_set(r, p, owed);
	const struct set *home = heap_at(v->home);

	if (owed || (home && home->edit & SET_OWES && !v->iou.in_row))
		return charge_iou(r, p, owed);
	return meter_at_place(r, p, p->visit.request);
}
