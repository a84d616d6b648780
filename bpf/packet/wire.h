/* SPDX-License-Identifier: MIT */
/* What a frame is on the wire, and so what it costs. A merged one is all its segments. */
#pragma once

#include <linux/in.h>
#include <linux/in6.h>

#include "packet/frame.h"

static __always_inline __u64 segments_of(const struct packet *p)
{
	return frames_merge() ? p->segments : 1;
}

static __always_inline __u64 bytes_of(const struct packet *p)
{
	return frames_merge() ? p->bytes : p->field[FIELD_LENGTH];
}

static __always_inline __u32 transport_header_bytes(frame_t *frame, const struct packet *p)
{
	enum {
		TCP_WORDS_OFFSET = 12
	};
	__u8 proto = p->field[FIELD_KIND], words = 0;

	if (proto == IPPROTO_TCP) {
		frame_load(frame, p->transport_offset + TCP_WORDS_OFFSET, &words, sizeof(words));
		return words >> 4 > 5 ? (words >> 4) * 4 : 20;
	}
	if (proto == IPPROTO_UDP || proto == IPPROTO_UDPLITE)
		return 8;
	if (proto == (p->family == FAMILY_IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return 4;
	return proto == IPPROTO_SCTP ? 12 : 0;
}

/* The kernel's own length on the wire counts headers differently on ingress and egress, and its
 * number of segments is 0 for a frame from a guest. So both are worked out here. */
__noinline __s32 count_segments(frame_t *frame, struct packet *p, __u32 length)
{
	if (!p || p->family == FAMILY_OTHER || p->field[FIELD_KIND] & KIND_LATER_FRAGMENT)
		return 0;
	__u32 size = frame_offload(frame).segment_size, counted = frame_offload(frame).segments;
	__u32 start = p->transport_offset + transport_header_bytes(frame, p);

	if (!size || length <= start + size)
		return 0;
	__u32 payload = length - start, headers = p->bytes - payload;
	__u32 segments = (payload + size - 1) / size;

	/* A tunnel's inner headers pass for payload, and can make one segment too many. */
	if (counted && counted < segments)
		segments = counted;
	p->segments = segments;
	p->bytes += (segments - 1) * headers;
	p->field[FIELD_LENGTH] = headers + size;
	return 0;
}

static __always_inline void measure(frame_t *frame, struct packet *p, __u32 length, bool is_whole)
{
	if (!frames_merge())
		return;
	p->bytes = p->field[FIELD_LENGTH];
	p->segments = 1;
	if (frame_offload(frame).segment_size && is_whole)
		count_segments(frame, p, length);
}

static __always_inline __u64 cost_in_bytes(const struct rule *r, const struct packet *p)
{
	__s64 cost = bytes_of(p) + segments_of(p) * r->overhead;

	return likely(cost > 0) ? cost : 1;
}

static __always_inline __u64 cost_of(const struct rule *r, const struct packet *p)
{
	return relies_on(USES_BYTE_RATES) && r->flags & RULE_COUNTS_BYTES ? p->cost_in_bytes :
									    segments_of(p);
}
