// SPDX-License-Identifier: MIT
/* The entry point: parse, classify, meter, act, count. */

#include "classify.h"
#include "groups.h"
#include "mark.h"
#include "parse.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* bpf2go generates Go only for types that a variable reaches. */
const struct {
	enum constant constant;
	enum feature feature;
	enum field field;
	enum family family;
	enum bucket_index bucket_index;
	enum meter meter;
	enum deed deed;
	enum rule_flag rule_flag;
	enum route route;
	enum counter_index counter_index;
	struct key_layout key_layout;
	struct set set;
	struct bucket bucket;
	struct counters counters;
	struct rule rule;
	struct probe probe;
} *shared_types;

/* NULL, unless the program runs on a supplied clock. */
static __always_inline struct probe *probe_of(const struct xdp_md *frame)
{
	if (!uses(USES_SUPPLIED_CLOCK))
		return NULL;
	struct probe *probe = (struct probe *)(__u64)frame->data_meta;

	return (__u64)(probe + 1) <= frame->data ? probe : NULL;
}

static __always_inline void report(const struct xdp_md *frame, __u32 rule, __u32 outcome)
{
	struct probe *probe = probe_of(frame);

	if (unlikely(probe)) {
		probe->rule = rule;
		probe->outcome = outcome;
	}
}

static __always_inline enum xdp_action without_rule(struct xdp_md *frame, const struct packet *p,
						    __u32 result)
{
	struct counters *c = counters_at(0);
	bool malformed = result == RESULT_MALFORMED;

	if (c)
		count(c, malformed ? COUNT_MALFORMED : COUNT_UNMATCHED, p->field[FIELD_LENGTH]);
	report(frame, result, 0);
	return malformed && uses(USES_MALFORMED_DROP) ? XDP_DROP : XDP_PASS;
}

static __always_inline void prepare_to_meter(const struct xdp_md *frame, const struct rule *r,
					     struct packet *p)
{
	const struct probe *probe = probe_of(frame);

	p->now = unlikely(probe) ? probe->now : bpf_ktime_get_ns();

	__s64 cost = (__s64)p->field[FIELD_LENGTH] + r->overhead;

	p->cost_in_bytes = likely(cost > 0) ? cost : 1;
	if (uses(USES_TRANSPORT_KEYS))
		p->field[FIELD_TRANSPORT] = p->field[FIELD_SPORT] | p->field[FIELD_DPORT] << 16 |
					    (p->field[FIELD_KIND] & KIND_PROTO_MASK) << 32 |
					    (p->field[FIELD_VLAN] & VLAN_ID_MASK) << 48;
}

static __always_inline __u32 try_per_flow(const struct rule *r, const struct packet *p, bool narrow)
{
	const struct key_layout *layout = table_at(r->key_layout);
	struct key k;

	if (unlikely(!layout))
		return RED | CONTENDED;
	struct shape s = { 1, narrow ? 1 : layout->words };

	if (unlikely(!s.key_words || s.key_words > MAX_KEY_WORDS || !cut_key(p, layout, s, &k)))
		return RED | CONTENDED;
	return try_meter(r, p, s, &k, false, 0);
}

/* A plain bucket gets one inlined try. Any answer but GREEN or RED leaves the packet uncharged. */
static __always_inline __u32 try_inline(const struct rule *r, const struct packet *p)
{
	if (uses(USES_NARROW_KEYS) && likely(r->route == ROUTE_NARROW_KEY))
		return try_per_flow(r, p, true);
	if (uses(USES_WIDE_KEYS) && likely(r->route == ROUTE_WIDE_KEY))
		return try_per_flow(r, p, false);
	if (uses(USES_SHARED_BUCKETS) && likely(r->route == ROUTE_SHARED))
		return try_meter(r, p, (struct shape){ 1, 0 }, NULL, false, 0);
	return RED | CONTENDED;
}

static __always_inline enum xdp_action act(struct xdp_md *frame, const struct rule *r,
					   const struct packet *p, enum counter_index outcome,
					   __u32 answer)
{
	const struct action *a = &r->action[outcome];
	enum fate fate = PASSED;

	if (a->deeds & DEED_DROP || (answer & MUST_DROP && !(r->flags & RULE_OBSERVES)))
		fate = DROPPED;
	else if (uses(USES_MARKS) && a->deeds)
		fate = mark(frame, p, a);

	struct counters *c = counters_at(r->counters);
	__u64 length = p->field[FIELD_LENGTH];

	if (likely(c)) {
		count(c, outcome, length);
		if (fate == DROPPED)
			count(c, COUNT_DROPPED, length);
		else if (fate == MARKED)
			count(c, COUNT_MARKED, length);
		count_trouble(c, answer, length);
	}
	return fate == DROPPED ? XDP_DROP : XDP_PASS;
}

static __always_inline enum xdp_action police(struct xdp_md *frame, const struct rule *r,
					      __u32 index, struct packet *p)
{
	__u32 answer = GREEN;

	if (likely(r->route != ROUTE_UNMETERED)) {
		prepare_to_meter(frame, r, p);
		answer = try_inline(r, p);
	}
	if (answer == GREEN) {
		report(frame, index, COUNT_CONFORM);
		return act(frame, r, p, COUNT_CONFORM, 0);
	}
	if (likely(answer == RED)) {
		report(frame, index, COUNT_EXCEED);
		return act(frame, r, p, COUNT_EXCEED, 0);
	}

	enum counter_index worst = r->worst_outcome == COUNT_VIOLATE ? COUNT_VIOLATE : COUNT_EXCEED;

	if (uses(USES_GROUPS) && r->flags & RULE_HAS_PARENT)
		answer = meter_with_groups(r, p, index, would_drop(frame, p, &r->action[worst]));
	else
		answer = visit(p, index, 0);
	enum counter_index outcome = (answer & COLOR_MASK) == RED ? worst : answer & YELLOW;

	report(frame, index, outcome);
	return act(frame, r, p, outcome, answer);
}

SEC("xdp.frags")
__s32 policer(struct xdp_md *frame)
{
	const struct probe *probe = probe_of(frame);
	__u32 length = unlikely(probe) ? probe->length : bpf_xdp_get_buff_len(frame);
	struct packet p;

	if (unlikely(!parse(frame, length, &p)))
		return without_rule(frame, &p, RESULT_MALFORMED);
	__u32 index = classify(&p);
	const struct rule *r = index == RESULT_UNMATCHED ? NULL : rule_at(index);

	return r ? police(frame, r, index, &p) : without_rule(frame, &p, RESULT_UNMATCHED);
}
