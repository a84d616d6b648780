/* SPDX-License-Identifier: MIT */
/* The meters: which buckets a packet has to fit, and which of them it is charged to. */
#pragma once

#include "bucket.h"

enum color {
	GREEN,
	YELLOW,
	RED
};

enum {
	CHARGE_COMMITTED = 1 << BUCKET_COMMITTED,
	CHARGE_SECOND = 1 << BUCKET_SECOND,
	CHARGE_GUARANTEE = 1 << BUCKET_GUARANTEE,
	/* The committed bucket, though the packet does not fit it. */
	CHARGE_OVERDRAFT = 1 << BUCKET_COUNT,
	CHARGE_BOTH = CHARGE_COMMITTED | CHARGE_SECOND,
};

/* One packet against one flow's buckets. */
struct reading {
	__u64 now;
	__u64 cost;
	__u64 debt[BUCKET_COUNT];
	__u32 charges;
};

/* AFx2 is yellow and AFx3 red (RFC 2597). */
static __always_inline enum color color_of_dscp(__u64 dscp)
{
	__u64 class = dscp >> 3, precedence = dscp & 7;

	if (class < 1 || class > 4)
		return GREEN;
	return precedence == 4 ? YELLOW : precedence == 6 ? RED : GREEN;
}

static __always_inline bool is_window(enum meter meter)
{
	return uses(USES_WINDOWS) && meter >= METER_FIXED_WINDOW;
}

static __always_inline bool read_bucket(const struct rule *r, const struct bucket *slot,
					enum bucket_index i, struct reading *m)
{
	const struct limit *l = &r->limit[i];

	m->debt[i] = debt_of(&slot[i], l, m->now);
	return fits(m->debt[i], m->cost, l->burst, l->den);
}

static __always_inline enum color charged(struct reading *m, __u32 charges, enum color color)
{
	m->charges = charges;
	return color;
}

/* The high half of a * b. */
static __always_inline __u64 multiply_high(__u64 a, __u64 b)
{
	__u64 middle = (a >> 32) * (__u32)b + ((__u64)(__u32)a * (__u32)b >> 32);
	__u64 other = (__u32)a * (b >> 32) + (__u32)middle;

	return (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32);
}

/* Whether a * b <= c * d + e. */
static __always_inline bool product_within(__u64 a, __u64 b, __u64 c, __u64 d, __u64 e)
{
	__u64 low = c * d + e;
	/* The high half of the right side less the left, with the carry and the borrow. */
	__s64 ahead = (low < e) - (low < a * b);

	barrier_var(ahead);
	ahead += multiply_high(c, d);
	barrier_var(ahead);
	return ahead >= (__s64)multiply_high(a, b);
}

static __always_inline __u64 window_end(const struct rule *r, const struct bucket *slot, __u64 now)
{
	__u64 end = slot[BUCKET_COMMITTED].full_at;

	return now < end ? end : now - now % r->window + r->window;
}

/* A window is a bucket that gains nothing until its end, and then is full. A sliding window's
 * second bucket ends a window later, and holds the count of the window before. */
static __always_inline bool overlap_fits(const struct rule *r, const struct bucket *slot,
					 struct reading *m)
{
	if (m->now >= slot[BUCKET_COMMITTED].full_at && m->now < slot[BUCKET_SECOND].full_at)
		m->debt[BUCKET_SECOND] = slot[BUCKET_COMMITTED].offset;
	__u64 room = r->limit[BUCKET_COMMITTED].burst - m->debt[BUCKET_COMMITTED] - m->cost;

	return product_within(m->debt[BUCKET_SECOND], window_end(r, slot, m->now) - m->now, room,
			      r->window, r->window_fraction);
}

/* RFC 2697's second bucket holds the committed and the excess tokens together. Both buckets fill
 * at one rate, so the excess grows only once the committed one is full, as the RFC has it. */
static __always_inline bool excess_fits(const struct rule *r, const struct reading *m)
{
	const struct limit *committed = &r->limit[BUCKET_COMMITTED];

	return fits(m->debt[BUCKET_SECOND] - m->debt[BUCKET_COMMITTED], m->cost,
		    r->limit[BUCKET_SECOND].burst - committed->burst, committed->den);
}

/* Colours a packet that arrived with the given colour, and notes in m what it would be charged. */
static __always_inline enum color judge(const struct rule *r, const struct bucket *slot,
					enum color arrived, struct reading *m)
{
	enum meter meter = r->meter;

	if (meter == METER_NONE)
		return GREEN;
	bool green = read_bucket(r, slot, BUCKET_COMMITTED, m) && arrived == GREEN;

	if (meter == METER_TWO_COLOR || meter == METER_FIXED_WINDOW || !uses(USES_SECOND_BUCKETS))
		return green ? charged(m, CHARGE_COMMITTED, GREEN) : RED;
	bool yellow = read_bucket(r, slot, BUCKET_SECOND, m) && arrived != RED;

	if (meter == METER_SLIDING_WINDOW)
		return green && overlap_fits(r, slot, m) ? charged(m, CHARGE_BOTH, GREEN) : RED;
	if (meter == METER_RFC2697)
		yellow = arrived != RED && excess_fits(r, m);
	if (meter == METER_RFC2698)
		green = green && yellow;
	if (green)
		return charged(m, meter == METER_RFC4115 ? CHARGE_COMMITTED : CHARGE_BOTH, GREEN);
	return yellow ? charged(m, CHARGE_SECOND, YELLOW) : RED;
}

static __always_inline void charge_window(const struct rule *r, struct bucket *slot,
					  const struct reading *m)
{
	__u64 end = window_end(r, slot, m->now);

	slot[BUCKET_COMMITTED] = (struct bucket){ end, m->debt[BUCKET_COMMITTED] + m->cost };
	if (m->charges & CHARGE_SECOND)
		slot[BUCKET_SECOND] = (struct bucket){ end + r->window, m->debt[BUCKET_SECOND] };
}

static __always_inline void charge_bucket(const struct rule *r, struct bucket *slot,
					  enum bucket_index i, const struct reading *m)
{
	if (m->charges & 1 << i)
		set_debt(&slot[i], &r->limit[i], m->now, m->debt[i] + m->cost * r->limit[i].den);
}

static __always_inline void charge(const struct rule *r, struct bucket *slot,
				   const struct reading *m)
{
	if (uses(USES_GROUPS) && m->charges & CHARGE_OVERDRAFT) {
		set_debt(slot, r->limit, m->now,
			 overdrawn(m->debt[BUCKET_COMMITTED], m->cost, r->limit));
	} else if (is_window(r->meter)) {
		charge_window(r, slot, m);
	} else {
		charge_bucket(r, slot, BUCKET_COMMITTED, m);
		charge_bucket(r, slot, BUCKET_SECOND, m);
	}
	charge_bucket(r, slot, BUCKET_GUARANTEE, m);
}
