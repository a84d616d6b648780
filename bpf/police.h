/* SPDX-License-Identifier: MIT */
/* The core, which knows no hook: parse, classify, meter, decide. */
#pragma once

#include "meter/retry.h"
#include "packet/act.h"
#include "packet/classify.h"
#include "packet/dump.h"
#include "packet/lists.h"
#include "packet/macs.h"
#include "packet/parse.h"
#include "packet/parse_content.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Among many rules, a rule, its counters and its bucket are each out of cache. The table tells
 * where the last two are, so that memory is asked for all three at once. */
static __always_inline void fetch_state(const struct rule *r, const struct packet *p)
{
	__u64 offset = setting(state_addresses) + (__u64)p->rule * sizeof(__u32);

	prefetch(r);
	if (!in_table(&offset))
		return;
	__u64 address = *(const __u32 *)table_at(offset);
	const void *counters = own_counters(address, p);
	const void *set =
		heap_at(address + (setting(last_cpu) + 1) * sizeof(struct counters) / UNIT_BYTES);

	if (counters && set) {
		prefetch(counters);
		prefetch(set);
	}
}

static __always_inline void prepare_to_meter(frame_t *frame, const struct rule *r, struct packet *p)
{
	if (uses(USES_MANY_RULES))
		fetch_state(r, p);
	if (likely(!uses(USES_SUPPLIED_CLOCK)))
		p->now = bpf_ktime_get_ns();
	if (uses(USES_BYTE_RATES))
		p->cost_in_bytes = cost_in_bytes(r, p);
	if (uses(USES_TRANSPORT_KEYS))
		p->field[FIELD_TRANSPORT] = transport_word(p);
	if (uses(USES_REGULARS))
		look_at(frame, r, p);
	if (frames_wait())
		begin_delay(r, p);
}

static __always_inline __u32 find_rule(struct packet *p)
{
	if (uses(USES_LISTS))
		p->lists_holding[0] = p->lists_holding[1] = NOT_LOOKED_UP;
	__u32 rule = p->rule = classify(p, MAX_INLINE_STEPS);

	if (!uses(USES_LISTS))
		return rule;
	/* One question for each address. */
	if (is_question(READ_ONCE(p->rule))) {
		p->rule = answer_and_classify(p, p->rule);
		if (is_question(READ_ONCE(p->rule)))
			p->rule = answer_and_classify(p, p->rule);
	}
	return p->rule;
}

static __always_inline struct decision decide(frame_t *frame, struct packet *p, __u32 length)
{
	bool is_whole = parse(frame, length, p);

	measure(frame, p, length, is_whole);
	if (unlikely(!is_whole))
		return without_rule(p, RESULT_MALFORMED);
	if (unlikely(uses(USES_CONTENT)))
		parse_content(frame, p);
	if (uses(USES_DEVICES))
		p->field[FIELD_DEVICE] = frame_device(frame);
	if (uses(USES_MACS))
		parse_macs(frame, p);
	/* RESULT_UNMATCHED is past the end of any rules. */
	const struct rule *r = rule_at(find_rule(p));

	if (unlikely(!r))
		return without_rule(p, RESULT_UNMATCHED);
	/* Else the compiler keeps on the stack what it has read so far. */
	barrier_var(p);
	__u32 answer = GREEN;

	if (likely(!uses_route(ROUTE_UNMETERED) || r->route != ROUTE_UNMETERED || has_parent(r))) {
		prepare_to_meter(frame, r, p);
		answer = walk(r, p, FIRST_CLIMB | ONLY_LOOK, true);
	}
	/* Copies for the commonest answers, in which the tests for the others fall away. */
	if (likely(answer == GREEN))
		return act(frame, r, p, GREEN);
	if (answer == RED)
		return act(frame, r, p, RED);
	if (frames_wait() && likely(answer == YELLOW))
		return act(frame, r, p, YELLOW);
	if (uses(USES_GROUPS) && answer == (RED | BY_GROUP))
		return act(frame, r, p, RED | BY_GROUP);
	return act(frame, r, p, unlikely(is_undecided(answer)) ? finish_walk(r, p) : answer);
}

static __always_inline struct decision police(frame_t *frame)
{
	struct packet *p = own_scratch();
	struct probe probe;
	__u32 length;

	if (unlikely(!p))
		return (struct decision){};
	if (unlikely(uses(USES_SUPPLIED_CLOCK)) && frame_read_probe(frame, &probe)) {
		p->now = (__u64)probe.time_high << 32 | probe.time_low;
		length = probe.value;
	} else {
		length = frame_length(frame);
	}
	if (frames_wait())
		p->delay.depart_at = p->delay.names_flow = 0;
	struct decision d = decide(frame, p, length);

	if (frames_wait())
		d.depart_at = p->delay.depart_at;
	dump(frame, p, &d);
	if (uses(USES_OBSERVATION)) {
		d.drops = false;
		d.depart_at = 0;
	}
	if (unlikely(uses(USES_SUPPLIED_CLOCK))) {
		probe = (struct probe){ d.depart_at, d.depart_at >> 32, d.outcome, d.rule,
					d.refuser };
		frame_write_probe(frame, &probe);
	}
	return d;
}
