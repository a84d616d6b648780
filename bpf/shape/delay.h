/* SPDX-License-Identifier: MIT */
/* What the walk learns about a packet that can wait, on its way to the rule. */
#pragma once

#include "packet/frame.h"
#include "shape/connections.h"

static __always_inline bool can_wait(const struct packet *p)
{
	return frames_wait() && p->delay.can_wait;
}

static __always_inline void begin_delay(const struct rule *r, struct packet *p)
{
	struct delay *d = &p->delay;

	d->can_wait = r->flags & RULE_DELAYS;
	if (!d->can_wait)
		return;
	d->names_flow = !(r->flags & RULE_OBSERVES);
	d->connection = connection_of(p);
	d->needs_turn = r->cells;
	d->groups_ready_at = d->turn = 0;
	d->groups_covered_at = NEVER;
}

/* The group in hand holds the packet until a time, unless a guarantee below covers it sooner. */
static __always_inline void wait_for_group(struct packet *p, __u64 ready, __u32 trouble)
{
	ready = smaller(ready, p->delay.groups_covered_at);
	if (ready <= p->delay.groups_ready_at)
		return;
	p->delay.groups_ready_at = ready;
	p->refuser = p->level;
	p->refusal = trouble;
}
