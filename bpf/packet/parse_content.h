/* SPDX-License-Identifier: MIT */
/* Reads further into a packet than the parser does, for a policy with a key that needs it.
 *
 * It finds the headers again, since any note that the parser took would cost every policy. Like
 * the parser, it is compiled once to read in place, and once to copy. The first is inlined, as a
 * call costs as much as all of it. */
#pragma once

#include <linux/udp.h>

#include "packet/dns.h"
#include "packet/parse.h"

enum {
	LONGEST_IP_LENGTH = 0xffff,
	TCP_LEAST_WORDS = 5,
};

/* Leaves the cursor behind the IP headers. */
static __always_inline bool read_ip(struct cursor *c, struct packet *p)
{
	__u32 start = c->offset;

	if (likely(p->family == FAMILY_IPV4)) {
		const struct iphdr *ip = peek(c, sizeof(*ip));

		if (unlikely(!ip))
			return false;
		p->field[FIELD_TTL] = ip->ttl;
		end_after(c, bpf_ntohs(ip->tot_len));
		c->offset += ip->ihl * 4;
	} else {
		const struct ipv6hdr *ip = peek(c, offsetof(struct ipv6hdr, saddr));

		if (unlikely(!ip))
			return false;
		__u32 next = ip->nexthdr;

		p->field[FIELD_TTL] = ip->hop_limit;
		c->offset += sizeof(*ip);
		end_after(c, bpf_ntohs(ip->payload_len));
		if (c->copy)
			skip_extensions(c, &next);
		else if (unlikely(next != IPPROTO_UDP && next != IPPROTO_TCP && is_extension(next)))
			return false;
	}
	__u32 length = c->end - start;

	p->field[FIELD_IP_LENGTH] = likely(length < LONGEST_IP_LENGTH) ? length : LONGEST_IP_LENGTH;
	return true;
}

/* Leaves the cursor at the payload. A header that a capture has cut short has a window of 0. */
static __always_inline bool read_tcp(struct cursor *c, struct packet *p)
{
	const struct {
		__u8 ports_and_numbers[12], words, flags;
		__be16 window;
	} *tcp = peek(c, sizeof(*tcp));

	if (unlikely(!tcp)) {
		p->field[FIELD_SECOND_DETAIL] = 0;
		c->end = 0;
		return c->copy;
	}
	__u32 words = tcp->words >> 4;

	p->field[FIELD_SECOND_DETAIL] = bpf_ntohs(tcp->window);
	c->offset += (words > TCP_LEAST_WORDS ? words : TCP_LEAST_WORDS) * 4;
	return true;
}

static __always_inline __u64 *payload_word(struct packet *p, __u64 at)
{
	return (__u64 *)((__u8 *)p->content.payload + at);
}

static __always_inline __u64 read_word(frame_t *frame, __u32 offset)
{
	const __u8 *at = (const __u8 *)(__u64)frame->data + offset % LONGEST_HEADERS;
	__be64 copy;

	if (likely((__u64)at + sizeof(copy) <= frame->data_end))
		return bpf_be64_to_cpu(*(const __be64 *)at);
	return frame_load(frame, offset, &copy, sizeof(copy)) ? bpf_be64_to_cpu(copy) : 0;
}

/* Takes only the words that the policy tests, with zeros beyond the payload's end. */
__noinline __s32 read_words(frame_t *frame, struct packet *p, __u32 start)
{
	const __u64 end = setting(payload_to);

	if (!p)
		return 0;
#pragma nounroll
	for (__u64 at = setting(payload_from); at < end; at += sizeof(__u64)) {
		/* Read afresh, or the verifier follows the rest of the loop for each length. */
		__s64 left = *(const volatile __u64 *)&p->field[FIELD_PAYLOAD_LENGTH] - at;
		/* The last word is read from earlier on, where the headers are at worst. */
		__u32 missing = left < 8 ? 8 - left : 0;

		*payload_word(p, at) =
			left > 0 ? read_word(frame, start + at - missing) << missing * 8 : 0;
	}
	return 0;
}

/* Most policies test one word, which most packets have. */
static __always_inline bool read_only_word(struct cursor c, struct packet *p, __s64 size)
{
	const __u64 at = setting(payload_from);

	if (c.copy || setting(payload_to) > at + sizeof(__u64) ||
	    unlikely((__s64)(at + sizeof(__u64)) > size))
		return false;
	c.offset += at;
	const __be64 *word = peek(&c, sizeof(*word));

	if (likely(word))
		*payload_word(p, at) = bpf_be64_to_cpu(*word);
	return word;
}

static __always_inline void read_payload(struct cursor *c, struct packet *p, __u32 proto)
{
	/* A capture may hold less than the whole frame. */
	if (uses(USES_SUPPLIED_CLOCK) && frame_length(c->frame) < c->end)
		c->end = frame_length(c->frame);
	__s64 size = (__s64)c->end - c->offset;

	barrier_var(size);
	if (unlikely(size < 0))
		size = 0;
	p->field[FIELD_PAYLOAD_LENGTH] = size;
	if (setting(payload_to) && unlikely(!read_only_word(*c, p, size)))
		read_words(c->frame, p, c->offset);
	if (setting(reads_questions) && proto == IPPROTO_UDP)
		parse_dns(c->frame, p, c->offset);
}

/* A merged frame is read as its first segment, whose length the field has by now. */
static __always_inline bool read_packet(struct cursor *c, struct packet *p)
{
	c->offset = p->ip_offset;
	c->end = p->field[FIELD_LENGTH] + (frame_is_bare(p) ? p->bare_offset : 0) -
		 (frame_offload(c->frame).has_tag ? VLAN_TAG_BYTES : 0);
	if (!read_ip(c, p))
		return false;
	if (!setting(reads_transport))
		return true;
	__u32 proto = p->field[FIELD_KIND] & (KIND_PROTO_MASK | KIND_LATER_FRAGMENT);

	if (likely(proto == IPPROTO_UDP)) {
		c->offset += sizeof(struct udphdr);
	} else if (proto != IPPROTO_TCP) {
		if (proto != IPPROTO_ICMP && proto != IPPROTO_ICMPV6)
			return true;
		const __u8 *icmp = peek(c, 2);

		if (icmp)
			p->field[FIELD_SECOND_DETAIL] = icmp[1];
		return icmp;
	} else if (!read_tcp(c, p)) {
		return false;
	}
	read_payload(c, p, proto);
	return true;
}

__noinline __s32 parse_content_by_copying(frame_t *frame, struct packet *p)
{
	__u64 copy[sizeof(struct iphdr) / sizeof(__u64) + 1];
	struct cursor c = { .frame = frame, .copy = copy };

	return p && read_packet(&c, p);
}

/* A field that a packet lacks keeps an earlier one's value, as its kind rules out every match on
 * it. Only those that a flow key can name are cleared. */
static __always_inline void parse_content(frame_t *volatile frame_on_stack,
					  struct packet *volatile packet_on_stack)
{
	/* Through the stack they are other values to the compiler, which else moves the caller's
	 * out of their registers for every policy. */
	frame_t *frame = frame_on_stack;
	struct packet *p = packet_on_stack;
	struct cursor c = { .frame = frame,
			    .data = (const __u8 *)(__u64)frame->data,
			    .data_end = (const __u8 *)(__u64)frame->data_end };

	if (frames_merge())
		p->field[FIELD_MARK] = frame_offload(frame).mark;
	if (unlikely(p->family == FAMILY_OTHER))
		p->field[FIELD_TTL] = p->field[FIELD_IP_LENGTH] = 0;
	else if (unlikely(!read_packet(&c, p)))
		parse_content_by_copying(frame, p);
}
