/* SPDX-License-Identifier: MIT */
/* Finds a packet's rule by descending the decision trees that package classify compiles. */
#pragma once

#include "packet/packet.h"
#include "layout/rules.h"

#define LEAF 0x80000000U
#define NO_RULE 0xffffffffU
/* In place of a rule: the lists must first be asked about the source or, at one more, the
 * destination. */
#define QUESTION 0x7ffffff0U
#define NOT_LOOKED_UP (-1)

struct tree {
	__u32 root;
	__u32 first_rule;
};

struct node {
	__u64 base;
	__u64 span;
	__u8 field;
	__u8 shift;
	/* How many bits at the field's top do not count. */
	__u8 skip;
	__u32 outside;
	__u32 cell[];
};

struct descent {
	__u32 entry;
	__u32 best;
	__u32 tree_offset;
};

static __always_inline bool is_question(__u32 rule)
{
	return (rule & ~1U) == QUESTION;
}

/* Such a node has a bit for each list in its base. */
static __always_inline __u32 descend_by_lists(const struct packet *p, const struct node *node)
{
	__u32 is_destination = node->field & 1;
	__s32 holding = p->lists_holding[is_destination];

	if (holding == NOT_LOOKED_UP)
		return LEAF | QUESTION | is_destination;
	return holding & node->base ? node->cell[0] : node->outside;
}

static __always_inline __u32 descend(const struct packet *p, __u64 offset)
{
	if (unlikely(!in_table(&offset)))
		return NO_RULE;
	const struct node *node = table_at(offset);
	__u64 field = node->field;

	/* The content's words are fields too. */
	if (unlikely(field >= sizeof(*p) / sizeof(p->field[0])))
		return uses(USES_LISTS) ? descend_by_lists(p, node) : NO_RULE;
	__u64 value = ((const __u64 *)p)[field];

	if (relies_on(USES_CONTENT))
		value <<= node->skip;
	__u64 distance = value - node->base;

	if (unlikely(distance > node->span))
		return node->outside;
	offset += (distance >> node->shift) * sizeof(node->cell[0]);
	return likely(in_table(&offset)) ? ((const struct node *)table_at(offset))->cell[0] :
					   NO_RULE;
}

/* Returns true once best is final. */
static __always_inline bool advance(const struct packet *p, struct descent *d)
{
	if (!(d->entry & LEAF)) {
		d->entry = descend(p, d->entry);
		if (!(d->entry & LEAF))
			return false;
	}
	if (d->entry < d->best)
		d->best = d->entry;
	if (!uses(USES_MANY_TREES))
		return true;
	if (uses(USES_LISTS) && is_question(d->entry ^ LEAF)) {
		d->best = d->entry;
		return true;
	}
	d->tree_offset += sizeof(struct tree);
	__u64 offset = d->tree_offset;

	if (!in_table(&offset))
		return true;
	const struct tree *next = table_at(offset);

	if (next->first_rule >= d->best)
		return true;
	d->entry = next->root;
	return false;
}

struct long_descent {
	const struct packet *packet;
	struct descent descent;
};

static __s64 advance_in_loop(__unused __u32 step, struct long_descent *d)
{
	return advance(d->packet, &d->descent);
}

__noinline __s32 finish_descent(const struct packet *p, __u32 entry, __u32 best, __u32 tree_offset)
{
	struct long_descent rest = { p, { entry, best, tree_offset } };

	if (p)
		bpf_loop(setting(tree_steps), advance_in_loop, &rest, 0);
	return rest.descent.best;
}

/* Returns the index of the first rule that matches, RESULT_UNMATCHED, or a question. */
static __always_inline __u32 classify(const struct packet *p, __u32 inline_steps)
{
	const __u32 *by_kind = (const __u32 *)address_of(PLACEHOLDER_KINDS);
	struct descent d = { .entry = by_kind[p->field[FIELD_KIND] % KIND_COUNT], .best = NO_RULE };

	/* Else the verifier follows each number of trees at each step, and runs out. */
	if (uses(USES_MANY_TREES))
		d.tree_offset = *zero();
#pragma nounroll
	for (__u32 step = 0; step < inline_steps; step++)
		if (advance(p, &d))
			return d.best & ~LEAF;
	if (inline_steps == MAX_INLINE_STEPS && !uses(USES_DEEP_TREES))
		return RESULT_UNMATCHED;
	return finish_descent(p, d.entry, d.best, d.tree_offset) & ~LEAF;
}
