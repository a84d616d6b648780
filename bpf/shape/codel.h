/* SPDX-License-Identifier: MIT */
/* queue: codel. A packet's wait is known as it arrives, so no queue has to be looked at. */
#pragma once

#include "meter/flows.h"
#include "shape/loan.h"
#include "packet/wire.h"

/* A queue keeps time in micros, which are 1,024 ns. */
enum {
	MICRO_BITS = 10,
	MILLISECOND = 1000000 >> MICRO_BITS,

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

static __always_inline __s64 micros_until(__u64 low_bits, __u64 now)
{
	return (__s64)((low_bits - now) << 40) >> 40;
}

/* Rounds down, for a number below 2^24. It has no branch for the verifier to follow. */
static __always_inline __u64 square_root(__u64 number)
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
	__u64 used = micros_until(q->ahead_until, now), cost = AHEAD_SHARE * turn;

	if (bytes <= SHORT_PACKET ? used > SHORT_ALLOWANCE :
				    wait < TARGET || used + cost > LONG_ALLOWANCE)
		return false;
	q->ahead_until += cost;
	return true;
}

/* CoDel's law. */
static __always_inline bool signals(struct queue *q, __u64 now, __u64 wait, __u64 turn)
{
	__s64 early = micros_until(q->signal_at, now);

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
	__u64 micros = now >> MICRO_BITS;

	if (q->until <= now)
		*q = (struct queue){ .signal_at = micros - RECENTLY, .ahead_until = micros };
	if (micros_until(q->signal_at, micros) < -RECENTLY)
		q->signal_at = micros - RECENTLY;
	if (micros_until(q->ahead_until, micros) < 0)
		q->ahead_until = micros;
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

static __always_inline bool is_waiting(const struct delay *d, __u64 now)
{
	__u16 name = d->connection | 1, holder = d->cell;

	return wait_in(d->cell, now) && (holder == name || holder == SEVERAL);
}

static __always_inline void note_waiting(struct delay *d, __u64 now)
{
	/* Reading the cell again takes less stack than keeping it. */
	asm volatile("" ::: "memory");
	__u64 waiting = wait_in(d->cell, now);
	__u16 name = d->connection | 1, holder = d->cell;

	d->cell = larger(d->departure, now + waiting) << NAME_BITS |
		  (waiting && holder != name ? SEVERAL : name);
}

static __always_inline bool takes_marks(const struct rule *r, const struct packet *p)
{
	return p->family != FAMILY_OTHER && p->ecn && !(r->flags & RULE_OBSERVES);
}

/* Decides the fate of a packet that would have to wait, and updates the copies of its queue and
 * its cell. */
__noinline __s32 enqueue(const struct rule *r, struct packet *p, __u64 now)
{
	if (!r || !p)
		return REFUSED;
	struct delay *d = &p->delay;
	struct queue *q = (struct queue *)&d->queue;
	__u64 wait = d->departure - now, micros = now >> MICRO_BITS, most = r->longest_wait;
	__u64 turn = smaller((d->turn >> MICRO_BITS) + 1, LONGEST_TURN);
	enum fate fate = WAITS;

	bring_up_to_date(q, now);
	if (!is_waiting(d, now) && wait <= most + most / 4 &&
	    lets_ahead(q, micros, wait >> MICRO_BITS, turn, bytes_of(p)))
		fate = GOES_AHEAD;
	else if (wait > most)
		return REFUSED;
	else if (signals(q, micros, wait >> MICRO_BITS, turn))
		fate = takes_marks(r, p) ? MARKED_AS_SIGNAL : DROPPED_AS_SIGNAL;
	if (fate == WAITS || fate == MARKED_AS_SIGNAL)
		note_waiting(d, now);
	q->until = larger(q->until, d->departure + QUEUE_LINGERS);
	return fate;
}

/* Changes the fate of a packet that has to wait at a rule with this queue, and returns its cell. */
static __always_inline __u64 *join_queue(const struct rule *r, struct packet *p, struct slot_size s,
					 const struct place *at)
{
	struct delay *d = &p->delay;

	if (!relies_on(USES_CODEL) || !r->cells || !d->departure)
		return NULL;
	/* The shared set has the first row of cells, and the home sets those after it. */
	__u64 row = s.key_words ?
			    1 + (at->home.address - r->sets - SHARED_SET_UNITS) / set_units(s) :
			    0;
	__u64 *cell = cell_of(r, row, d->connection = connection_of(p));

	if (unlikely(!cell))
		return NULL;
	d->queue = at->slot[BUCKET_SECOND];
	d->cell = *cell;
	d->fate = enqueue(r, p, at->now);
	return cell;
}

/* Under the set's lock. */
static __always_inline void store_queue(const struct rule *r, const struct delay *d,
					struct bucket *slot, __u64 *cell)
{
	if (cell) {
		slot[BUCKET_SECOND] = d->queue;
		*cell = d->cell;
	} else if (relies_on(USES_CODEL) && r->cells) {
		((struct queue *)&slot[BUCKET_SECOND])->is_long = false;
	}
}
