/* SPDX-License-Identifier: MIT */
/* How odd a packet looks: how much commoner its traits are lately than in calm times.
 *
 * A packet only adds up finished logarithms. They come from samples, which are taken at a bounded
 * pace, so that CPUs seldom write. Each sample also brings one column of cells up to date, and a
 * round of them all. A column learns what is usual only from a round without a shortage. */
#pragma once

#include "fair/callers.h"
#include "fair/octave.h"
#include "fair/traits.h"

enum {
	/* Oddness is counted in eighths of a bit. */
	BIT = 8,
	/* So much of one value's oddness may be luck, and does not count. */
	CHANCE = 5,
	/* Keeps one trait from outweighing the others. */
	LEAST_ODDNESS_OF_ONE = -4 * BIT,
	/* The average packet's oddness beyond this is left out: what all have tells nothing.
	 * Before anything is learned, all seem odd. */
	COMMON_ODDNESS = 24 * BIT,
	UNLEARNED_ODDNESS = 6 * BIT,
	/* The table's sum for a packet that is not odd. */
	PLAIN_SUM = TRAITS * -LEAST_ODDNESS_OF_ONE,
	/* A packet that is so much odder finds a shortage twice as deep. */
	ODDNESS_TO_DOUBLE = 16 * BIT,
	LEAST_ODDNESS = -2 * ODDNESS_TO_DOUBLE,
	MOST_ODDNESS = 64 * BIT,
	/* The average is of about so many samples. */
	AVERAGED = 32,
	CALM_PACE = 2000000,
};

/* It is larger than a page's tail, so it is aligned to its size and reached from its last unit. */
static __always_inline struct oddness *oddness_table(const struct rule *r)
{
	const __u64 last = sizeof(struct oddness) / UNIT_BYTES - 1;
	__u8 *end = heap_at((r->fair.newcomers + ODDNESS_ROOM + last) | last);

	return likely(end) ? (struct oddness *)(end - last * UNIT_BYTES) : NULL;
}

static __always_inline struct column *column_at(const struct rule *r, __u8 cell)
{
	return heap_at(r->fair.newcomers + FIRST_COLUMN +
		       cell * (sizeof(struct column) / UNIT_BYTES));
}

/* A part of the samples is spread evenly, since a value that has not been seen may yet come. */
static __always_inline __s64 log_of_part(__u32 count, __u32 total)
{
	return log_of(count + total / 4 / TRAIT_CELLS + 1);
}

static __always_inline __s64 log_of_all(__u32 total)
{
	return log_of(total + total / 4 + TRAIT_CELLS);
}

static __always_inline void close_round(struct tally *t, __u64 halvings, __u64 is_teaching)
{
	__u64 counted = t->round * SAMPLE_WEIGHT;

	t->usual = ((__u64)t->usual >> halvings) + counted * is_teaching;
	t->lately = t->lately * 3 / 4 + counted;
	t->round = 0;
}

static __always_inline __u64 halvings_due(const struct rule *r, struct column *c, __u32 tick)
{
	__u64 halvings = (__u64)ticks_since(c->faded_at, tick) * USUAL_HALVINGS / r->fair.remember;

	if (!halvings && c->all.usual < MOST_USUAL)
		return 0;
	c->faded_at = tick;
	return at_most(at_least(halvings, 1), 32);
}

/* Returns whether the column has learned what is usual. */
__noinline __s32 renew_column(const struct rule *r, __u64 samples, __u32 tick, bool is_teaching)
{
	__u8 cell = samples;
	struct column *c = r ? column_at(r, cell) : NULL;
	struct oddness *table = c ? oddness_table(r) : NULL;

	if (!table)
		return 0;
	__u64 halvings = halvings_due(r, c, tick);

	c->all.round = at_most(samples, TRAIT_CELLS);
	close_round(&c->all, halvings, is_teaching);
	__s64 scale = log_of_all(c->all.usual) - log_of_all(c->all.lately);

#pragma nounroll
	for (__u64 trait = 0; trait < TRAITS; trait++) {
		struct tally *t = &c->trait[trait];

		close_round(t, halvings, is_teaching);
		__s64 bits = (log_of_part(t->lately, c->all.lately) -
			      log_of_part(t->usual, c->all.usual) + scale + OCTAVE / BIT / 2) *
				     BIT >>
			     OCTAVE_BITS;

		__u8 raised =
			above(bits, CHANCE) + above(-LEAST_ODDNESS_OF_ONE, above(-CHANCE, bits));

		if (table->of[trait][cell] != raised)
			table->of[trait][cell] = raised;
	}
	return c->all.usual >= TRAIT_CELLS * SAMPLE_WEIGHT / 2;
}

/* New state is all zeros, which in this table stand for the least oddness. */
__noinline __s32 make_all_plain(const struct rule *r)
{
	__u64 *words = r ? (__u64 *)oddness_table(r) : NULL;

#pragma nounroll
	for (__u64 i = 0; words && i < TRAITS * TRAIT_CELLS / sizeof(*words); i++)
		((volatile __u64 *)words)[i] = 0x0101010101010101 * -LEAST_ODDNESS_OF_ONE;
	return 0;
}

static __always_inline __u64 sum_of_traits(const struct rule *r, const struct packet *p)
{
	const struct oddness *table = oddness_table(r);
	__u64 sum = 0;

	if (unlikely(!table))
		return PLAIN_SUM;
#pragma unroll
	for (__u64 trait = 0; trait < TRAITS; trait++) {
		sum += table->of[trait][p->traits[trait]];
		/* Else the compiler loads all first, and spills them. */
		asm volatile("" : "+r"(sum) : : "memory");
	}
	return sum;
}

__noinline __s32 take_sample(const struct rule *r, const struct packet *p)
{
	struct newcomers_head *head = r && p ? newcomers_of(r) : NULL;

	if (!head)
		return 0;
	if (!head->samples)
		make_all_plain(r);
	head->sampled_at = p->now;
	head->oddness_sum += sum_of_traits(r, p) - head->oddness_sum / AVERAGED;
#pragma nounroll
	for (__u64 trait = 0; trait < TRAITS; trait++) {
		struct column *c = column_at(r, p->traits[trait]);

		if (c)
			c->trait[trait].round++;
	}
	__u64 samples = ++head->samples;

	if (p->drain > DRAIN_CALM)
		head->learns_from = samples + TRAIT_CELLS;
	bool is_teaching = samples >= head->learns_from && p->drain <= DRAIN_RESTFUL;
	__u64 common = renew_column(r, samples, tick_of(p->now), is_teaching) ? COMMON_ODDNESS :
										UNLEARNED_ODDNESS;

	head->allowance = at_least(PLAIN_SUM, above(head->oddness_sum / AVERAGED, common));
	return 0;
}

/* The walk has no frame, so this reads ahead what a level that remembers will want: the TTL, and
 * the other traits if a sample is due or there has been a shortage in this round. */
static __always_inline void look_at(frame_t *frame, const struct rule *r, struct packet *p)
{
	if (!r->fair.learner)
		return;
	const struct newcomers_head *head =
		r->fair.learner == SEVERAL_LEARNERS ? NULL : heap_at(r->fair.learner);

	p->has_traits = !head || head->samples < head->learns_from ||
			is_due(head->sampled_at, p->now, CALM_PACE);
	if (p->has_traits)
		read_traits(frame, p);
	else
		read_ttl(frame, p);
}

static __always_inline void sample_calm(const struct rule *r, const struct packet *p)
{
	const struct newcomers_head *head = unlikely(p->has_traits) ? newcomers_of(r) : NULL;

	if (head && is_due(head->sampled_at, p->now, CALM_PACE))
		take_sample(r, p);
}

static __always_inline bool flood_stands_out(const struct newcomers_head *head)
{
	return head->oddness_sum / AVERAGED > PLAIN_SUM + 4 * BIT;
}

/* The drain by which a packet in a shortage is judged: the odder it is, the deeper. */
static __always_inline __u64 felt_drain(const struct rule *r, const struct newcomers_head *head,
					const struct packet *p)
{
	if (unlikely(!p->has_traits))
		return p->drain;
	if (unlikely(is_due(head->sampled_at, p->now, SHORT_PACE)))
		take_sample(r, p);
	/* Counted from the least. Between doublings, a straight line is near enough. */
	__u64 oddness = above(sum_of_traits(r, p) - LEAST_ODDNESS, head->allowance);

	if (unlikely(oddness > MOST_ODDNESS - LEAST_ODDNESS))
		oddness = MOST_ODDNESS - LEAST_ODDNESS;
	__u64 stretch = (ODDNESS_TO_DOUBLE + oddness % ODDNESS_TO_DOUBLE)
			<< oddness / ODDNESS_TO_DOUBLE;

	return DRAIN_CALM + (p->drain - DRAIN_CALM) * stretch / (4 * ODDNESS_TO_DOUBLE);
}
