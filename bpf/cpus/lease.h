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

#include "meter/charge.h"

enum {
	LEASING_NS = 10000000,
	LONGEST_DRY_NS = 100000,
	/* A lease from a full bucket lasts as long as this share of the burst takes to refill. */
	LEAST_TERM_SHIFT = 9,
};

static __always_inline bool has_leases(const struct rule *r)
{
	return uses(USES_LEASES) && r->leases;
}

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
	return now < set->leases_until;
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

/* Keeps this CPU away from an empty bucket while a batch refills. The wait varies, or the same CPU
 * would always come first. */
static __always_inline void run_dry(const struct rule *r, struct lease *lease, __u64 now)
{
	const struct limit *l = &r->limit[BUCKET_COMMITTED];
	__u64 wait = smaller(largest_lease(r) * l->den / l->num, LONGEST_DRY_NS);
	__u64 dice = now * 0x9e3779b97f4a7c15 >> 32;

	if (!is_running(lease, r, now)) {
		lease->tokens = lease->expires = 0;
		lease->edit = r->edit;
	}
	lease->dry_until = now + (wait * dice >> 32);
	lease->expires = larger(lease->expires, lease->dry_until);
}

/* Adds a lease to the reading's charge, and returns its tokens. */
static __always_inline __u64 add_lease(const struct rule *r, struct reading *m)
{
	const struct limit *l = &r->limit[BUCKET_COMMITTED];
	__u64 debt = larger((l->burst >> LEAST_TERM_SHIFT) * l->den, m->debt[BUCKET_COMMITTED]);

	if (largest_lease(r) < m->cost || !fits(debt, m->cost + 1, l->burst, l->den))
		return 0;
	__u64 tokens = smaller(largest_lease(r), ((l->burst - m->cost) * l->den - debt) / l->den);

	m->debt[BUCKET_COMMITTED] = debt;
	m->cost += tokens;
	return tokens;
}

/* The charge uses up whatever this CPU's last lease had left, and may begin another. */
__noinline __s32 charge_with_lease(const struct rule *r, struct packet *p)
{
	struct lease *lease = r && p ? own_lease(r, p) : NULL;
	struct set *set = lease ? heap_at(r->sets) : NULL;

	if (!set)
		return UNDECIDED;
	struct reading *m = &p->visit.reading;

	if (is_running(lease, r, p->now) && lease->tokens < m->cost)
		m->cost -= lease->tokens;
	/* It is only a hint, and needs no lock. */
	if (p->visit.request & COLLIDED && largest_lease(r) >= m->cost)
		set->leases_until = m->now + LEASING_NS;
	bool is_leasing = gives_leases(set, m->now);
	__u32 answer = judge_visit(r, p);

	if (answer == RED || only_looks(p->visit.request, answer)) {
		answer = settle_visit(r, p, answer);
		if (answer == RED && is_leasing)
			run_dry(r, lease, p->now);
		return answer;
	}
	__u64 tokens = is_leasing ? add_lease(r, m) : 0;

	answer = settle_visit(r, p, answer);
	if (is_undecided(answer))
		return answer;
	lease->tokens = tokens;
	lease->expires = tokens ? m->now + m->debt[BUCKET_COMMITTED] / r->limit->num : 0;
	lease->dry_until = 0;
	lease->edit = r->edit;
	return answer;
}
