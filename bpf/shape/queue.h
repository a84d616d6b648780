/* SPDX-License-Identifier: MIT */
/* queue: codel. All packets are charged at the queue's end, but those of light connections leave
 * ahead of it. Heavy connections meet CoDel, which evens them out. All this is under the set's
 * lock.
 */
#pragma once

#include "packet/wire.h"
#include "shape/codel.h"
#include "shape/connections.h"

enum {
	/* After so many signals, a queue that stays far too long has senders that take no notice.
	 */
	UNHEEDED_SIGNALS = 12,
	/* Bounds the loss of senders that take little notice of it, such as BBR. */
	LEAST_TURNS_PER_DROP = 40,
	/* In packets. */
	SHORT_QUEUE = 24,

	/* Packets that go ahead pay so many turns: a light connection's, and other short ones. */
	LIGHT_PRICE = 2,
	SPARSE_PRICE = 8,
	SHORT_PACKET = 400,
	/* The end of the allowance is kept for very light connections. */
	ALLOWANCE = 50 * MILLISECOND,
	LIGHT_ALLOWANCE = 45 * MILLISECOND,

	/* In nanoseconds after its last packet has left. */
	QUEUE_LINGERS = 200000000,
	TYPICAL_MASK = (1 << TYPICAL_BITS) - 1,
};

/* Also keeps the queue's short times from coming round. */
__noinline __s32 hold_queue(struct queue *q, __u64 until, __u64 now)
{
	if (!q)
		return 0;
	__u64 micros = now >> MICRO_BITS;

	if (q->until <= now)
		*q = (struct queue){ .signal_at = micros - RECENTLY, .ahead_until = micros };
	if (micros_until(q->signal_at, micros) < -RECENTLY)
		q->signal_at = micros - RECENTLY;
	if (micros_until(q->ahead_until, micros) < 0)
		q->ahead_until = micros;
	q->until = until | (q->until & TYPICAL_MASK);
	return 0;
}

/* Takes the packet's price out of the allowance, if that has room. */
__noinline __s32 lets_ahead(struct queue *q, const struct packet *p, __u64 now, bool is_waiting)
{
	if (!q || !p)
		return false;
	const struct delay *d = &p->delay;
	__u64 micros = now >> MICRO_BITS, turn = (smaller(d->turn, MEMORY) >> MICRO_BITS) + 1;
	__s64 early = micros_until(q->ahead_until, micros);
	__u64 used = early > 0 ? early : 0, cost = LIGHT_PRICE * turn;

	if (d->standing < LIGHT) {
		if (is_waiting || d->load.taken >= MEMORY / SPARSE_PRICE)
			return false;
		cost = SPARSE_PRICE * turn;
	}
	/* Short packets may run past it, so that long ones cannot shut them out. */
	if (bytes_of(p) <= SHORT_PACKET ?
		    used > ALLOWANCE :
		    used + cost > (d->standing == LIGHT ? LIGHT_ALLOWANCE : ALLOWANCE))
		return false;
	q->ahead_until = micros + used + cost;
	return true;
}

/* TCP needs two packets in the queue for each connection, of as many as a row tells apart. With a
 * third it sends fewer again, but in a long queue that would make the loads swing. */
static __always_inline bool is_too_long(const struct packet *p, __u64 wait, __u64 turn)
{
	if (wait < TARGET << MICRO_BITS || wait < turn + turn / 2)
		return false;
	wait *= segments_of(p);
	__u64 each = wait < SHORT_QUEUE * turn ? 3 * turn : 2 * turn;

	return (wait >> MICRO_BITS) * p->delay.load.taken >= each * (MEMORY >> MICRO_BITS) ||
	       wait >= CELLS_IN_ROW * each;
}

static __always_inline bool takes_marks(const struct rule *r, const struct packet *p)
{
	return p->family != FAMILY_OTHER && p->ecn && !(r->flags & RULE_OBSERVES);
}

static __always_inline enum fate meet_codel(const struct rule *r, const struct packet *p,
					    struct queue *q, __u64 now, __u64 wait)
{
	if (!is_too_long(p, wait, p->delay.turn)) {
		q->is_long = false;
		return WAITS;
	}
	__u64 least_gap = takes_marks(r, p) ? 0 : LEAST_TURNS_PER_DROP * p->delay.turn;
	bool is_signal = signals(q, now >> MICRO_BITS, least_gap >> MICRO_BITS);

	if (unlikely(wait > r->longest_wait / 4) && q->signals >= UNHEEDED_SIGNALS &&
	    (wait > r->longest_wait / 2 || !takes_marks(r, p)) &&
	    (wait > r->longest_wait / 4 * 3 || is_too_long(p, wait / 5, p->delay.turn)))
		return DROPPED;
	if (likely(!is_signal))
		return WAITS;
	return takes_marks(r, p) ? MARKED_AS_SIGNAL : DROPPED;
}

/* Takes the packet's standing, and its connection's cell. Leaves the time of departure in the
 * delay.
 */
static __always_inline enum fate fate_in(const struct rule *r, struct packet *p, struct queue *q,
					 __u64 cell, __u64 now)
{
	struct delay *d = &p->delay;
	__u64 wait = d->leaves_at - now;

	if (wait < TARGET << MICRO_BITS)
		q->is_long = false;
	if (d->standing >= LIGHT || bytes_of(p) <= SHORT_PACKET) {
		/* Its own packets are a turn apart, so a lone connection gains nothing. */
		__u64 age = age_of(cell, now), own = above(LONGEST_MAX_DELAY + d->turn, age);

		if (own < wait && own <= r->longest_wait &&
		    lets_ahead(q, p, now, age < LONGEST_MAX_DELAY)) {
			d->leaves_at = now + own;
			return WAITS;
		}
	}
	if (unlikely(wait > r->longest_wait))
		return DROPPED;
	return d->standing == HEAVY ? meet_codel(r, p, q, now, wait) : WAITS;
}

/* A host with few connections swings further, so it has to peak higher. */
static __always_inline __u64 taken_by_host(const struct delay *d)
{
	return above(d->host_load.taken, d->load.taken / 8);
}

/* The packet is heavy only if its host is, among the hosts, and its connection, in the host. */
__noinline __s32 standing_with_host(const struct rule *r, struct packet *p, __u64 typical)
{
	const struct host *host = r && p ? host_of(r, p) : NULL;

	if (!host)
		return HEAVY;
	struct delay *d = &p->delay;

	d->host_load = with_turn(&host->load, d->now, smaller(d->turn, MEMORY));
	return at_least(rank(taken_by_host(d), typical), standing_of(&d->load, host->typical));
}

/* Returns the load that the queue's typical one is to follow. */
__noinline __u32 charge_host(const struct rule *r, const struct packet *p)
{
	struct host *host = r && p ? host_of(r, p) : NULL;

	if (!host)
		return 0;
	const struct delay *d = &p->delay;

	host->load = d->host_load;
	host->typical += pull_on(host->typical, d->load.taken, d->turn, d->now);
	return taken_by_host(d);
}

/* Decides the packet's fate, and brings its connection up to date. */
static __always_inline enum fate weigh(const struct rule *r, struct packet *p, struct queue *q,
				       __u64 *cell, struct load *load)
{
	struct delay *d = &p->delay;

	d->load = with_turn(load, d->now, smaller(d->turn, MEMORY));
	d->standing = r->flags & RULE_FAIR_TO_HOSTS ?
			      (__u8)standing_with_host(r, p, q->until & TYPICAL_MASK) :
			      (__u8)standing_of(&d->load, q->until & TYPICAL_MASK);
	enum fate fate = fate_in(r, p, q, *cell, d->now);

	if (likely(fate != DROPPED)) {
		__u64 taken = r->flags & RULE_FAIR_TO_HOSTS ? charge_host(r, p) : d->load.taken;

		q->until += pull_on(q->until & TYPICAL_MASK, taken, d->turn, d->now);
		note_departure(cell, d->leaves_at);
	} else {
		d->load.taken = above(d->load.taken, d->turn);
	}
	if (unlikely(fate != WAITS) && d->standing == HEAVY)
		note_signal(&d->load);
	*load = d->load;
	return fate;
}

/* For a queue that is held. The row is that of the packet's home set. */
__noinline __s32 enqueue(const struct rule *r, struct packet *p, struct queue *q, __u64 row)
{
	if (unlikely(!r || !p || !q))
		return DROPPED;
	struct delay *d = &p->delay;
	__u64 line = row * ROW_UNITS +
		     (d->connection >> NAME_BITS) % CELLS_IN_ROW / CELLS_IN_LINE * LINE_UNITS;
	struct cell_line *cells = heap_at(r->cells + line);
	struct load_line *loads = heap_at(r->loads + line);

	if (unlikely(!cells || !loads))
		return DROPPED;
	__u64 index = first_cell(d->connection);

	if (unlikely((__u16)cells->of[index] != cell_name(d->connection)))
		index = find_cell(cells, loads, d->connection, d->now) % CELLS_IN_LINE;
	struct load *load = &loads->of[index];
	__u64 taken = load->taken + d->turn;

	/* Where packets come fastest, a heavy connection is judged only once in a milli. */
	if (unlikely(!was_just_heavy(load, d->now) || taken > MOST_LOAD ||
		     d->leaves_at - d->now > r->longest_wait / 4 || r->flags & RULE_FAIR_TO_HOSTS))
		return weigh(r, p, q, &cells->of[index], load);
	load->taken = taken;
	q->until += pull_on(q->until & TYPICAL_MASK, taken, d->turn, d->now);
	note_departure(&cells->of[index], d->leaves_at);
	return WAITS;
}

/* A queue starts with the first packet that has to wait, and then weighs them all. */
static __always_inline enum fate join_queue(const struct rule *r, struct packet *p,
					    struct bucket *slot, __u64 row, __u64 now)
{
	struct queue *q = (struct queue *)&slot[BUCKET_SECOND];
	__u64 until = (p->delay.departure + QUEUE_LINGERS) & ~TYPICAL_MASK;

	if (!p->delay.departure) {
		if (q->until <= now)
			return WAITS;
	} else if (until > q->until) {
		hold_queue(q, until, now);
	}
	p->delay.now = now;
	return enqueue(r, p, q, row);
}
