/* SPDX-License-Identifier: MIT */
/* The meters. Each colours a packet, and notes in the reading which buckets would pay for it. */
#pragma once

#include "meter/bucket.h"
#include "meter/wide.h"
#include "packet/wire.h"

enum {
	CHARGE_COMMITTED = 1 << BUCKET_COMMITTED,
	CHARGE_SECOND = 1 << BUCKET_SECOND,
	CHARGE_GUARANTEE = 1 << BUCKET_GUARANTEE,
	/* The committed bucket, though the packet does not fit it. */
	CHARGE_OVERDRAFT = 1 << BUCKET_COUNT,
	CHARGE_BOTH = CHARGE_COMMITTED | CHARGE_SECOND,
};

/* AFx2 is yellow and AFx3 red (RFC 2597). */
static __always_inline enum color color_of_dscp(__u64 dscp)
{
	__u64 class = dscp >> 3, precedence = dscp & 7;

	if (class < 1 || class > 4)
		return GREEN;
	return precedence == 4 ? YELLOW : precedence == 6 ? RED : GREEN;
}

static __always_inline void price(const struct rule *r, const struct packet *p, struct reading *m)
{
	bool is_aware = uses(USES_COLOR_AWARENESS) && r->flags & RULE_COLOR_AWARE;

	m->cost = cost_of(r, p);
	m->charges = 0;
	m->arrives = is_aware ? color_of_dscp(p->field[FIELD_DSCP]) : GREEN;
	m->is_merged = segments_of(p) > 1;
}

static __always_inline bool affords(const struct reading *m, __u64 debt, __u64 burst, __u64 den)
{
	return fits(debt, m->cost, burst, den) ||
	       (frames_merge() && m->is_merged && !debt && burst);
}

static __always_inline bool holds(const struct rule *r, const struct bucket *slot,
				  enum bucket_index i, struct reading *m)
{
	const struct limit *l = &r->limit[i];

	m->debt[i] = debt_of(&slot[i], l, m->now);
	return affords(m, m->debt[i], l->burst, l->den);
}

static __always_inline enum color charged(struct reading *m, __u32 charges, enum color color)
{
	m->charges = charges;
	return color;
}

/* A leaky bucket is the same, read from the other end. */
static __always_inline enum color token_bucket(const struct rule *r, const struct bucket *slot,
					       struct reading *m)
{
	return holds(r, slot, BUCKET_COMMITTED, m) ? charged(m, CHARGE_COMMITTED, GREEN) : RED;
}

/* RFC 2697, section 3. The second bucket holds Tc and Te together. Both buckets fill at one rate,
 * so Te grows only once Tc is full. */
static __always_inline enum color rfc2697(const struct rule *r, const struct bucket *slot,
					  struct reading *m)
{
	const struct limit *c = &r->limit[BUCKET_COMMITTED], *both = &r->limit[BUCKET_SECOND];
	bool tc = holds(r, slot, BUCKET_COMMITTED, m);

	m->debt[BUCKET_SECOND] = debt_of(&slot[BUCKET_SECOND], both, m->now);
	if (m->arrives == GREEN && tc)
		return charged(m, CHARGE_BOTH, GREEN);
	bool te = affords(m, m->debt[BUCKET_SECOND] - m->debt[BUCKET_COMMITTED],
			  both->burst - c->burst, c->den);

	return m->arrives != RED && te ? charged(m, CHARGE_SECOND, YELLOW) : RED;
}

/* RFC 2698, section 3. The second bucket is Tp. */
static __always_inline enum color rfc2698(const struct rule *r, const struct bucket *slot,
					  struct reading *m)
{
	if (m->arrives == RED || !holds(r, slot, BUCKET_SECOND, m))
		return RED;
	if (m->arrives == YELLOW || !holds(r, slot, BUCKET_COMMITTED, m))
		return charged(m, CHARGE_SECOND, YELLOW);
	return charged(m, CHARGE_BOTH, GREEN);
}

/* RFC 4115, section 3. The second bucket is Te, with a rate of its own. */
static __always_inline enum color rfc4115(const struct rule *r, const struct bucket *slot,
					  struct reading *m)
{
	if (m->arrives == GREEN && holds(r, slot, BUCKET_COMMITTED, m))
		return charged(m, CHARGE_COMMITTED, GREEN);
	if (m->arrives != RED && holds(r, slot, BUCKET_SECOND, m))
		return charged(m, CHARGE_SECOND, YELLOW);
	return RED;
}

/* A window is a bucket that gains nothing until its end, and then is full. */
static __always_inline __u64 window_end(const struct rule *r, const struct bucket *slot, __u64 now)
{
	__u64 end = slot[BUCKET_COMMITTED].full_at;

	return now < end ? end : now - now % r->window + r->window;
}

/* The second bucket ends a window later, and holds the count of the window before. That counts in
 * proportion to what is left of this one. */
static __always_inline enum color sliding_window(const struct rule *r, const struct bucket *slot,
						 struct reading *m)
{
	const struct bucket *this = &slot[BUCKET_COMMITTED], *last = &slot[BUCKET_SECOND];
	__u64 most = r->limit[BUCKET_COMMITTED].burst, before = 0;

	if (!holds(r, slot, BUCKET_COMMITTED, m))
		return RED;
	if (m->now < last->full_at)
		before = m->now < this->full_at ? last->offset : this->offset;
	m->debt[BUCKET_SECOND] = before;
	if (frames_merge() && m->cost > most)
		return before ? RED : charged(m, CHARGE_BOTH, GREEN);
	__u64 room = most - m->debt[BUCKET_COMMITTED] - m->cost;

	/* Most packets would fit beside the whole of the window before. */
	if (before <= room || product_within(before, window_end(r, slot, m->now) - m->now, room,
					     r->window, r->window_fraction))
		return charged(m, CHARGE_BOTH, GREEN);
	return RED;
}

#define has_meter(r, kind) (uses_meter(kind) && (r)->meter == (kind))

static __always_inline enum color judge(const struct rule *r, const struct bucket *slot,
					struct reading *m)
{
	if (has_meter(r, METER_TWO_COLOR) || has_meter(r, METER_FIXED_WINDOW))
		return token_bucket(r, slot, m);
	if (has_meter(r, METER_RFC2697))
		return rfc2697(r, slot, m);
	if (has_meter(r, METER_RFC2698))
		return rfc2698(r, slot, m);
	if (has_meter(r, METER_RFC4115))
		return rfc4115(r, slot, m);
	if (has_meter(r, METER_SLIDING_WINDOW))
		return sliding_window(r, slot, m);
	return GREEN;
}

static __always_inline void charge_window(const struct rule *r, struct bucket *slot,
					  const struct reading *m)
{
	__u64 end = window_end(r, slot, m->now), count = m->debt[BUCKET_COMMITTED] + m->cost;
	__u64 most = r->limit[BUCKET_COMMITTED].burst;

	/* A merged frame beyond the limit fills the windows to come as well. */
	if (frames_merge() && count > most) {
		end += (count - 1) / most * r->window;
		count = most;
	}
	slot[BUCKET_COMMITTED] = (struct bucket){ end, count };
	if (m->charges & CHARGE_SECOND)
		slot[BUCKET_SECOND] = (struct bucket){ end + r->window, m->debt[BUCKET_SECOND] };
}

static __always_inline void charge_bucket(const struct rule *r, struct bucket *slot,
					  enum bucket_index i, const struct reading *m)
{
	if (m->charges & 1 << i)
		set_debt(&slot[i], &r->limit[i], m->now, m->debt[i] + m->cost * r->limit[i].den);
}

/* is_plain lets the compiler know that the meter is a token bucket. */
static __always_inline void charge(const struct rule *r, struct bucket *slot,
				   const struct reading *m, bool is_plain)
{
	if (m->charges & CHARGE_OVERDRAFT) {
		set_debt(slot, r->limit, m->now,
			 overdrawn(m->debt[BUCKET_COMMITTED], m->cost, r->limit,
				   frames_wait() ? r->longest_wait : 0));
	} else if (!is_plain &&
		   (has_meter(r, METER_FIXED_WINDOW) || has_meter(r, METER_SLIDING_WINDOW))) {
		charge_window(r, slot, m);
	} else {
		/* The second first: RFC 2697's must never be seen to owe less than the other. */
		charge_bucket(r, slot, BUCKET_SECOND, m);
		charge_bucket(r, slot, BUCKET_COMMITTED, m);
	}
	charge_bucket(r, slot, BUCKET_GUARANTEE, m);
}
