/* SPDX-License-Identifier: MIT */
/* queue: codel. A packet's wait is known as it arrives, so no queue has to be looked at. */
#pragma once

#include "packet/key.h"
#include "shape/loan.h"
#include "packet/wire.h"

/* A queue keeps time in ticks of about a microsecond. */
enum {
	TICK_BITS = 10,
	MILLISECOND = 1000000 >> TICK_BITS,

	/* These two are RFC 8289's. */
	TARGET = 5 * MILLISECOND,
	INTERVAL = 100 * MILLISECOND,
	/* How long a queue remembers how many signals it took to shorten it. */
	RECENTLY = 16 * INTERVAL,
	/* Bounds the loss of senders that take no notice of it. */
	LEAST_TURNS_PER_SIGNAL = 40,
	MOST_SIGNALS = (1 << 15) - 1,

	/* Packets that go ahead get one part in this many of the rate. Short ones may run further
	 * into that allowance, so that bulk connections cannot use it up. */
	AHEAD_SHARE = 8,
	LONG_ALLOWANCE = 25 * MILLISECOND,
	SHORT_ALLOWANCE = 50 * MILLISECOND,
	SHORT_PACKET = 400,
	LONGEST_TURN = 250 * MILLISECOND,

	/* In nanoseconds after its last packet has left. */
	QUEUE_LINGERS = 200000000,
};

/* It lies in a slot's second bucket, and holds the slot as a bucket that is not full does. */
struct queue {
	__u64 until;
	/* The low bits of two times, which stay within 8 s of now while the queue is held. */
	__u64 signal_at : 24;
	__u64 ahead_until : 24;
	__u64 signals : 15;
	__u64 is_long : 1;
};
_Static_assert(sizeof(struct queue) == sizeof(struct bucket), "a queue takes a bucket's place");

static __always_inline __s64 ticks_until(__u64 low_bits, __u64 now)
{
	return (__s64)((low_bits - now) << 40) >> 40;
}

/* Rounds down, for a number below 2^24. It has no branch for the verifier to follow. */
__noinline __u64 square_root(__u64 number)
{
	__u64 root = 0;

#pragma nounroll
	for (__u64 bit = 1 << 11; bit; bit >>= 1) {
		__u64 too_much = (__s64)(number - (root | bit) * (root | bit)) >> 63;

		barrier_var(too_much);
		root |= bit & ~too_much;
	}
	return root;
}

/* Takes the packet's turn out of the allowance, if that has room. A long packet sits out a short
 * wait, or a lone connection would spend the allowance as a burst, and BBR take that for the rate.
 */
static __always_inline bool lets_ahead(struct queue *q, __u64 now, __u64 wait, __u64 turn,
				       __u64 bytes)
{
	__u64 used = ticks_until(q->ahead_until, now), cost = AHEAD_SHARE * turn;

	if (bytes <= SHORT_PACKET ? used > SHORT_ALLOWANCE :
				    wait < TARGET || used + cost > LONG_ALLOWANCE)
		return false;
	q->ahead_until += cost;
	return true;
}

/* CoDel's law. */
static __always_inline bool signals(struct queue *q, __u64 now, __u64 wait, __u64 turn)
{
	__s64 early = ticks_until(q->signal_at, now);

	if (wait < TARGET || wait < turn + turn / 2) {
		q->is_long = false;
		return false;
	}
	if (!q->is_long) {
		q->signals = early > -RECENTLY ? q->signals / 2 : 0;
		q->is_long = true;
		q->signal_at = now + INTERVAL;
		return false;
	}
	if (likely(early > 0))
		return false;
	__u64 gap = 16 * INTERVAL / square_root(256 * (q->signals + 1ULL));
	__u64 least = smaller(LEAST_TURNS_PER_SIGNAL * turn, INTERVAL);

	if (gap >= least && q->signals < MOST_SIGNALS)
		q->signals++;
	q->signal_at = now + larger(gap, least);
	return true;
}

static __always_inline void bring_up_to_date(struct queue *q, __u64 now)
{
	__u64 ticks = now >> TICK_BITS;

	if (q->until <= now)
		*q = (struct queue){ .signal_at = ticks - RECENTLY, .ahead_until = ticks };
	if (ticks_until(q->signal_at, ticks) < -RECENTLY)
		q->signal_at = ticks - RECENTLY;
	if (ticks_until(q->ahead_until, ticks) < 0)
		q->ahead_until = ticks;
}

/* A cell has the low bits of the last departure among the connections that hash to it, over the
 * name of the one that has packets waiting, or SEVERAL. */
enum {
	NAME_BITS = 16,
	SEVERAL = 0,
	CELLS_IN_UNIT = UNIT_BYTES / sizeof(__u64),
};

/* It needs no seed: a connection that shares a cell only waits its turn. */
static __always_inline __u64 connection_of(const struct packet *p)
{
	__u64 kind = p->field[FIELD_KIND], transport = kind & KIND_PROTO_MASK;

	if (likely(!(kind & KIND_FIRST_FRAGMENT)))
		transport |= p->field[FIELD_SPORT] << 8 | p->field[FIELD_DPORT] << 24;
	__u64 from = mix(p->field[FIELD_SRC_HIGH]) + p->field[FIELD_SRC_LOW];
	__u64 to = mix(p->field[FIELD_DST_HIGH]) + p->field[FIELD_DST_LOW];

	return mix(mix(from) + 3 * mix(to) + 5 * mix(transport)) >> 32;
}

/* Each set that a rule locks has a row of cells, so the lock covers them too. */
static __always_inline __u64 *cell_of(const struct rule *r, __u64 row, __u64 connection)
{
	__u64 index = (connection >> NAME_BITS) % CELLS_IN_ROW;
	__u64 *unit = heap_at(r->cells + (row * CELLS_IN_ROW + index) / CELLS_IN_UNIT);

	return likely(unit) ? unit + index % CELLS_IN_UNIT : NULL;
}

static __always_inline __u64 wait_in(__u64 cell, __u64 now)
{
	__u64 wait = ((cell >> NAME_BITS) - now) << NAME_BITS >> NAME_BITS;

	return wait <= LONGEST_MAX_DELAY ? wait : 0;
}

/* Decides the fate of a packet that would have to wait, and updates the copies of its queue and
 * its cell. */
__noinline __s32 enqueue(struct packet *p, __u64 now, __u64 most)
{
	if (!p)
		return REFUSED;
	struct delay *d = &p->delay;
	struct queue *q = (struct queue *)&d->queue;
	__u64 wait = d->departure - now, ticks = now >> TICK_BITS, waiting = wait_in(d->cell, now);
	__u64 turn = smaller((d->turn >> TICK_BITS) + 1, LONGEST_TURN);
	__u16 name = d->connection | 1, holder = d->cell;
	bool is_idle = !waiting || (holder != name && holder != SEVERAL);
	enum queueing fate = WAITS;

	bring_up_to_date(q, now);
	if (is_idle && !d->is_marked && wait <= most + most / 4 &&
	    lets_ahead(q, ticks, wait >> TICK_BITS, turn, bytes_of(p)))
		fate = GOES_AHEAD;
	else if (wait > most)
		return REFUSED;
	else if (!d->is_marked && signals(q, ticks, wait >> TICK_BITS, turn))
		fate = SIGNALLED;
	else
		d->cell = (now + larger(wait, waiting)) << NAME_BITS |
			  (waiting && holder != name ? SEVERAL : name);
	q->until = larger(q->until, d->departure + QUEUE_LINGERS);
	return fate;
}
