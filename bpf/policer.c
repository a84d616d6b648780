// SPDX-License-Identifier: MIT
/* The entry point: parse, classify, meter, act, count. */

#include "act.h"
#include "classify.h"
#include "groups.h"
#include "parse.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* bpf2go generates Go only for types that a variable reaches. */
const struct {
	enum constant constant;
	enum feature feature;
	enum placeholder placeholder;
	struct config config;
	enum field field;
	enum family family;
	enum bucket_index bucket_index;
	enum meter meter;
	enum deed deed;
	enum rule_flag rule_flag;
	enum route route;
	enum counter_index counter_index;
	struct key_word key_word;
	struct set set;
	struct bucket bucket;
	struct counters counters;
	struct rule rule;
	struct probe probe;
} *shared_types;

static __always_inline void prepare_to_meter(const struct xdp_md *frame, struct packet *p)
{
	const struct probe *probe = probe_of(frame);

	p->now = unlikely(probe) ? probe->now : bpf_ktime_get_ns();
	if (uses(USES_TRANSPORT_KEYS))
		p->field[FIELD_TRANSPORT] = transport_word(p);
}

static __always_inline enum counter_index worst_of(const struct rule *r)
{
	return r->worst_outcome == COUNT_VIOLATE ? COUNT_VIOLATE : COUNT_EXCEED;
}

/* Any meter, any groups and any state of the flow table. */
__noinline __s32 police_in_full(struct xdp_md *frame, struct packet *p)
{
	const struct rule *r = p ? rule_at(p->rule) : NULL;

	if (!r)
		return XDP_PASS;
	p->cost_in_bytes = cost_in_bytes(r, p);
	__u32 answer =
		uses(USES_GROUPS) && r->flags & RULE_HAS_PARENT ?
			meter_with_groups(r, p, would_drop(frame, p, &r->action[worst_of(r)])) :
			visit(p, p->rule, 0);

	return act(frame, r, p, (answer & COLOR_MASK) == RED ? worst_of(r) : answer & YELLOW,
		   answer);
}

static __always_inline enum xdp_action police(struct xdp_md *frame, const struct rule *r,
					      struct packet *p)
{
	__u32 answer = GREEN;

	fetch(r->limit);
	if (likely(r->route != ROUTE_UNMETERED)) {
		prepare_to_meter(frame, p);
		answer = try_quickly(&(struct attempt){ .rule = r, .packet = p }, r->route);
	}
	if (answer == GREEN)
		return act(frame, r, p, COUNT_CONFORM, 0);
	if (likely(answer == RED))
		return act(frame, r, p, COUNT_EXCEED, 0);
	return police_in_full(frame, p);
}

SEC("xdp.frags")
__s32 policer(struct xdp_md *frame)
{
	const struct probe *probe = probe_of(frame);
	__u32 length = unlikely(probe) ? probe->length : length_of(frame);
	struct packet p;

	if (unlikely(!parse(frame, length, &p)))
		return without_rule(frame, &p, RESULT_MALFORMED);
	p.rule = classify(&p);
	/* RESULT_UNMATCHED is past the end of any rules. */
	const struct rule *r = rule_at(p.rule);

	return likely(r) ? police(frame, r, &p) : without_rule(frame, &p, RESULT_UNMATCHED);
}
