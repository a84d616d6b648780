/* SPDX-License-Identifier: MIT */
/* Finds a packet's rule by walking the decision trees that package classify compiles. */
#pragma once

#include "packet.h"

#define LEAF 0x80000000U
#define NO_RULE 0xffffffffU

struct tree {
	__u32 root;
	__u32 first_rule;
};

struct node {
	__u64 base;
	__u64 span;
	__u8 field;
	__u8 shift;
	__u32 outside;
	__u32 cell[];
};

struct walk {
	__u32 entry;
	__u32 best;
	__u32 tree_offset;
};

static __always_inline __u32 descend(const struct packet *p, __u32 offset)
{
	const struct node *node = table_at(offset);

	if (unlikely(!node))
		return NO_RULE;
	__u64 field = node->field;

	if (unlikely(field >= FIELD_COUNT))
		return NO_RULE;
	__u64 distance = p->field[field] - node->base;

	if (distance > node->span)
		return node->outside;
	const struct node *shifted = table_at(offset + (distance >> node->shift) * sizeof(__u32));

	return likely(shifted) ? shifted->cell[0] : NO_RULE;
}

/* Returns true once best is final. */
static __always_inline bool advance(const struct packet *p, struct walk *w)
{
	if (!(w->entry & LEAF)) {
		w->entry = descend(p, w->entry);
		if (!(w->entry & LEAF))
			return false;
	}
	if (w->entry < w->best)
		w->best = w->entry;
	if (!uses(USES_MANY_TREES))
		return true;
	w->tree_offset += sizeof(struct tree);
	const struct tree *next = table_at(w->tree_offset);

	if (!next || next->first_rule >= w->best)
		return true;
	w->entry = next->root;
	return false;
}

struct long_walk {
	const struct packet *packet;
	struct walk *walk;
};

static __s64 advance_in_loop(__u32 step, struct long_walk *w)
{
	return advance(w->packet, w->walk);
}

__noinline __s32 finish_walk(const struct packet *p, struct walk *w)
{
	struct long_walk rest = { p, w };

	if (!p || !w)
		return NO_RULE;
	bpf_loop(config.walk_steps, advance_in_loop, &rest, 0);
	return w->best;
}

/* Returns the index of the first rule that matches, or RESULT_UNMATCHED. */
static __always_inline __u32 classify(const struct packet *p)
{
	const struct tree *first = table_at(0);

	if (unlikely(!first))
		return RESULT_UNMATCHED;
	struct walk w = { .entry = first->root, .best = NO_RULE };

#pragma nounroll
	for (__u32 step = 0; step < MAX_INLINE_STEPS; step++)
		if (advance(p, &w))
			return w.best & ~LEAF;
	/* A copy, so that the walk above stays in registers. */
	struct walk rest = w;

	return uses(USES_LONG_WALKS) ? finish_walk(p, &rest) & ~LEAF : RESULT_UNMATCHED;
}
