/* SPDX-License-Identifier: MIT */
/* Hands a sample of the packets to `policer dump`.
 *
 * It is part of every attached program, since loading another would reset the link on some NICs
 * just when they are flooded. The kernel takes a process's buffers out of the map when it dies,
 * and the next sample then turns the dump off. */
#pragma once

#include "packet/act.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} policer_samples SEC(".maps");

enum {
	ERROR_NO_SPACE = -28,
	/* One sample in so many goes out whatever its rule, or a dead reader might never be
	 * noticed. */
	DUMP_PROBE_MASK = 0xffff,
	SAMPLE_FLAG_BITS = 2,
};

static __always_inline volatile struct dump_request *dump_request(void)
{
	return (void *)filled_in(PLACEHOLDER_SCRATCH, DUMP_REQUEST_OFFSET);
}

/* The result has the outcome above the sample's flags. */
__noinline __s32 send_sample(frame_t *frame, const struct packet *p, __u32 rule, __u32 refuser,
			     __u32 result)
{
	volatile struct dump_request *request = dump_request();
	__u32 drops = result & SAMPLE_DROPS, most = request->most_bytes;

	if (!p)
		return 0;
	if (!(request->rules[rule / 8 % DUMP_RULE_BYTES] >> rule % 8 & 1) &&
	    p->dice & DUMP_PROBE_MASK)
		return 0;
	const struct rule *r = rule_at(rule);
	struct offload offload = frame_offload(frame);
	struct sample s = {
		.time = bpf_ktime_get_ns(),
		.rule = rule,
		.refuser = r && result >> SAMPLE_FLAG_BITS == r->worst_outcome ? refuser :
										 RESULT_UNMATCHED,
		.odds = request->odds[drops],
		.length = frame_length(frame),
		.wire_bytes = bytes_of(p),
		.segments = segments_of(p),
		.start = frame_is_bare(p) ? p->bare_offset : 0,
		.protocol = bpf_ntohs(offload.protocol),
		.tag = offload.tag,
		.tag_protocol = offload.has_tag ? bpf_ntohs(offload.tag_protocol) : 0,
		.outcome = result >> SAMPLE_FLAG_BITS,
		.flags = result % (1 << SAMPLE_FLAG_BITS) | (frame_is_bare(p) ? SAMPLE_IS_BARE : 0),
	};

	/* The request has been withdrawn since the packet was picked. */
	if (!s.odds)
		return 0;
	s.taken = s.length < most ? s.length : most;
	__s64 error = bpf_perf_event_output(
		frame, &policer_samples, (__u64)s.taken << 32 | BPF_F_CURRENT_CPU, &s, sizeof(s));

	/* A reader that has fallen behind, or is stopped, must not slow the packets. */
	if (error == ERROR_NO_SPACE && s.odds > DUMP_LEAST_ODDS)
		request->odds[drops] = s.odds / 2;
	else if (error && error != ERROR_NO_SPACE)
		request->odds[0] = request->odds[1] = 0;
	return 0;
}

static __always_inline void dump(frame_t *frame, struct packet *p, const struct decision *d)
{
	/* Every dump wants the drops. */
	if (likely(!dump_request()->odds[true]))
		return;
	__u32 odds = dump_request()->odds[d->drops];

	/* Counting to n instead would fall in step with traffic that repeats. */
	p->dice = p->dice * 1664525 + 1013904223;
	if (unlikely(p->dice >> (32 - DUMP_ODDS_BITS) < odds))
		send_sample(frame, p, d->rule, d->refuser,
			    d->outcome << SAMPLE_FLAG_BITS | (d->depart_at ? SAMPLE_DELAYS : 0) |
				    d->drops);
}
