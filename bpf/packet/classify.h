/* SPDX-License-Identifier: MIT */
/* Finds a packet's rule by descending the decision trees that package classify compiles. */
#pragma once

#include "packet/packet.h"
#include "layout/rules.h"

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

static __always_inline __u32 descend(const struct packet *p, __u64 offset)
{
	if (unlikely(!in_table(&offset)))
		return NO_RULE;
	const struct node *node = table_at(offset);
	__u64 field = node->field;

	/* The content's words are fields too. */
	if (unlikely(field >= sizeof(*p) / sizeof(p->field[0])))
		return NO_RULE;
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

/* Returns the index of the first rule that matches, or RESULT_UNMATCHED. */
static __always_inline __u32 classify(const struct packet *p)
{
	const __u32 *by_kind = (const __u32 *)address_of(PLACEHOLDER_KINDS);
	struct descent d = { .entry = by_kind[p->field[FIELD_KIND] % KIND_COUNT], .best = NO_RULE };

	/* Else the verifier follows each number of trees at each step, and runs out. */
	if (uses(USES_MANY_TREES))
		d.tree_offset = *zero();
#pragma nounroll
	for (__u32 step = 0; step < MAX_INLINE_STEPS; step++)
		if (advance(p, &d))
			return d.best & ~LEAF;
	if (!uses(USES_DEEP_TREES))
		return RESULT_UNMATCHED;
	return finish_descent(p, d.entry, d.best, d.tree_offset) & ~LEAF;
}
