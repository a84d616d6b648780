/* SPDX-License-Identifier: MIT */
/* Leases: how CPUs share one bucket without passing its cache line round for every packet.
 *
 * For a while after two CPUs have collided at a shared set, each that charges it takes more tokens
 * than its packet costs, and spends them from memory of its own. The bucket is charged as if they
 * were all spent at the lease's expiry, so burst + rate x time still bounds every interval.
 *
 * Nothing is given back. A lease lasts until the bucket would have been full, and all CPUs together
 * hold 1/512 of a burst at most, so no more than that share of the rate can lapse unspent. */
#pragma once

#include "meter/answer.h"
#include "meter/bucket.h"
#include "layout/heap.h"

enum {
	LEASING_NS = 10000000,
	LONGEST_DRY_NS = 100000,
	/* A lease from a full bucket lasts as long as this share of the burst takes to refill. */
	LEAST_TERM_SHIFT = 9,
};

static __always_inline struct lease *own_lease(const struct rule *r, const struct packet *p)
{
	return heap_at(r->leases + (__u64)p->cpu * (sizeof(struct lease) / UNIT_BYTES));
}

/* An edit voids a lease, which was taken under other limits. */
static __always_inline bool is_running(const struct lease *lease, const struct rule *r, __u64 now)
{
	return now < lease->expires && lease->edit == r->edit;
}

static __always_inline bool gives_leases(const struct set *set, __u64 now)
{
	return now < set->spill_until;
}

static __always_inline __u64 largest_lease(const struct rule *r)
{
	return r->limit[BUCKET_COMMITTED].burst >> setting(lease_shift);
}

/* Answers from a running lease alone. */
static __always_inline __u32 spend(struct lease *lease, __u64 cost, __u64 now, __u32 request)
{
	if (likely(cost <= lease->tokens)) {
		if (!(request & ONLY_LOOK))
			lease->tokens -= cost;
		return GREEN;
	}
	return now < lease->dry_until && !(request & IS_ASSURED) ? RED | DRY : UNDECIDED;
}

/* What a running lease has left, short of the packet's cost. */
__noinline __u64 leftover(const struct rule *r, const struct packet *p)
{
	const struct lease *lease = r && p ? own_lease(r, p) : NULL;

	if (!lease || !is_running(lease, r, p->now) || lease->tokens >= p->visit.reading.cost)
		return 0;
	return lease->tokens;
}

/* Keeps this CPU away from an empty bucket while a batch refills. The wait varies, or the same CPU
 * would always come first. */
__noinline __s32 run_dry(const struct rule *r, const struct packet *p)
{
	struct lease *lease = r && p ? own_lease(r, p) : NULL;

	if (!lease)
		return 0;
	const struct limit *l = &r->limit[BUCKET_COMMITTED];
	__u64 wait = largest_lease(r) * l->den / l->num, now = p->now;
	__u64 dice = now * 0x9e3779b97f4a7c15 >> 32;

	if (wait > LONGEST_DRY_NS)
		wait = LONGEST_DRY_NS;
	if (!is_running(lease, r, now)) {
		lease->tokens = lease->expires = 0;
		lease->edit = r->edit;
	}
	lease->dry_until = now + (wait * dice >> 32);
	if (lease->expires < lease->dry_until)
		lease->expires = lease->dry_until;
	return 0;
}

/* Adds a lease to the reading's charge, and returns its tokens. */
__noinline __u64 add_lease(const struct rule *r, struct reading *m)
{
	if (!r || !m)
		return 0;
	const struct limit *l = &r->limit[BUCKET_COMMITTED];
	__u64 tokens = largest_lease(r), debt = (l->burst >> LEAST_TERM_SHIFT) * l->den;

	if (debt < m->debt[BUCKET_COMMITTED])
		debt = m->debt[BUCKET_COMMITTED];
	if (tokens < m->cost || !fits(debt, m->cost + 1, l->burst, l->den))
		return 0;
	__u64 room = ((l->burst - m->cost) * l->den - debt) / l->den;

	if (tokens > room)
		tokens = room;
	m->debt[BUCKET_COMMITTED] = debt;
	m->cost += tokens;
	return tokens;
}

/* Follows a charge, which has used up whatever the last lease had left. */
__noinline __s32 begin_lease(const struct rule *r, const struct packet *p, __u64 tokens)
{
	struct lease *lease = r && p ? own_lease(r, p) : NULL;

	if (!lease)
		return 0;
	const struct reading *m = &p->visit.reading;
	__u64 term = m->debt[BUCKET_COMMITTED] / r->limit[BUCKET_COMMITTED].num;

	lease->tokens = tokens;
	lease->expires = tokens ? m->now + term : 0;
	lease->dry_until = 0;
	lease->edit = r->edit;
	return 0;
}
