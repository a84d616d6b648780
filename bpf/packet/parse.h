/* SPDX-License-Identifier: MIT */
/* Reads a frame's headers into a struct packet.
 *
 * The parser is compiled in two ways. The direct one is inlined, reads the first buffer in place
 * and gives up on anything unusual. The other copies each header out, so it reaches into every
 * buffer of a frame, and only its failure means that a packet is malformed. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>

#include "packet/frame.h"

enum {
	MAX_VLAN_TAGS = 4,
	MAX_DIRECT_VLAN_TAGS = 2,
	MAX_MPLS_LABELS = 8,
	MAX_EXTENSION_HEADERS = 8,

	VLAN_TAG_BYTES = 4,
	ETH_TYPE_WORD = 6,
	IPV6_LENGTH_WORD = 2,
	MPLS_TC_BYTE = 2,
	MPLS_BOTTOM_OF_STACK = 0x100,
	PPPOE_HEADER_BYTES = 6,
	PPP_IPV4 = 0x21,
	PPP_IPV6 = 0x57,
	IPV4_MORE_FRAGMENTS = 0x2000,
	IPV4_FRAGMENT_OFFSET = 0x1fff,
	IPV6_MORE_FRAGMENTS = 1,
	IPV6_FRAGMENT_OFFSET = 0xfff8,
	TCP_FLAGS_OFFSET = 13,
	ND_FIRST_TYPE = 133,
	ND_LAST_TYPE = 137,
	ND_HOP_LIMIT = 255,
};

struct cursor {
	frame_t *frame;
	/* Room for the largest header, or NULL to read the first buffer in place. */
	void *copy;
	const __u8 *data, *data_end;
	__u32 offset;
	/* Where the packet ends: the frame's length, or less if its IP header says so. */
	__u32 end;
	/* So many bytes are known to lie in the first buffer. */
	__u32 checked;
};

/* The result is good until the next peek. */
static __always_inline const void *peek(const struct cursor *c, __u32 size)
{
	if (c->copy)
		return frame_load(c->frame, c->offset, c->copy, size) ? c->copy : NULL;

	const __u8 *header = c->data + c->offset;

	__builtin_assume(header != NULL);
	if (c->checked && c->offset + size <= c->checked)
		return header;
	return likely(header + size <= c->data_end) ? header : NULL;
}

/* Segmentation offload and jumbograms leave the length 0. */
static __always_inline void end_after(struct cursor *c, __u32 length)
{
	if (likely(length) && c->offset + length < c->end)
		c->end = c->offset + length;
}

static __always_inline bool parse_ports(struct cursor *c, struct packet *p, __u32 least_size)
{
	const __be16 *ports = peek(c, 2 * sizeof(*ports));

	if (unlikely(!ports || c->offset + least_size > c->end))
		return false;
	p->field[FIELD_SPORT] = bpf_ntohs(ports[0]);
	p->field[FIELD_DPORT] = bpf_ntohs(ports[1]);
	return true;
}

static __always_inline bool parse_detail(struct cursor *c, struct packet *p, __u32 at, __u32 size)
{
	const __u8 *header = peek(c, size);

	if (unlikely(!header || c->offset + size > c->end))
		return false;
	p->field[FIELD_DETAIL] = header[at];
	return true;
}

static __always_inline bool parse_transport(struct cursor *c, struct packet *p, __u8 proto,
					    __u8 icmp_proto)
{
	if (frames_merge())
		p->transport_offset = c->offset;
	if (likely(proto == IPPROTO_UDP))
		return parse_ports(c, p, 8);
	if (likely(proto == IPPROTO_TCP))
		return parse_ports(c, p, 20) &&
		       parse_detail(c, p, TCP_FLAGS_OFFSET, TCP_FLAGS_OFFSET + 1);
	if (proto == icmp_proto)
		return parse_detail(c, p, 0, 4);
	if (proto == IPPROTO_UDPLITE || proto == IPPROTO_SCTP)
		return c->copy && parse_ports(c, p, proto == IPPROTO_SCTP ? 12 : 8);
	return c->offset <= c->end;
}

static __always_inline void note_traffic_class(struct packet *p, __u8 class)
{
	p->field[FIELD_DSCP] = class >> 2;
	if (frames_wait())
		p->ecn = class & ECN_MASK;
}

static __always_inline bool parse_ipv4(struct cursor *c, struct packet *p)
{
	const struct iphdr *ip = peek(c, sizeof(*ip));

	if (unlikely(!ip))
		return false;
	__u32 size = sizeof(*ip);

	if (unlikely(*(const __u8 *)ip != 0x45)) {
		size = ip->ihl * 4;
		if (!c->copy || ip->version != 4 || size < sizeof(*ip))
			return false;
	}
	__u8 proto = ip->protocol;
	__be16 fragment = ip->frag_off;

	p->family = FAMILY_IPV4;
	p->ip_offset = c->offset;
	p->field[FIELD_SRC_HIGH] = bpf_ntohl(ip->saddr);
	p->field[FIELD_DST_HIGH] = bpf_ntohl(ip->daddr);
	note_traffic_class(p, ip->tos);
	p->field[FIELD_KIND] = KIND_IPV4 | proto;
	end_after(c, bpf_ntohs(ip->tot_len));
	c->offset += size;

	if (unlikely(fragment & bpf_htons(IPV4_FRAGMENT_OFFSET | IPV4_MORE_FRAGMENTS))) {
		if (fragment & bpf_htons(IPV4_FRAGMENT_OFFSET)) {
			p->field[FIELD_KIND] |= KIND_LATER_FRAGMENT;
			return c->offset <= c->end;
		}
		p->field[FIELD_KIND] |= KIND_FIRST_FRAGMENT;
	}
	return parse_transport(c, p, proto, IPPROTO_ICMP);
}

static __always_inline bool is_extension(__u8 proto)
{
	return proto == IPPROTO_HOPOPTS || proto == IPPROTO_ROUTING || proto == IPPROTO_DSTOPTS ||
	       proto == IPPROTO_FRAGMENT || proto == IPPROTO_AH;
}

/* Leaves the fragment state and the last next-header in kind. */
static __always_inline bool skip_extensions(struct cursor *c, __u32 *kind)
{
	/* Linux 6.1 takes this loop, as compiled, for an endless one. */
#pragma unroll
	for (__u32 seen = 0; seen < MAX_EXTENSION_HEADERS; seen++) {
		if (!is_extension(*kind))
			return true;
		const struct {
			__u8 next;
			__u8 length;
			__be16 fragment;
		} *header = peek(c, sizeof(*header));
		__u8 proto = *kind;

		if (!header)
			return false;
		*kind = (*kind & ~KIND_PROTO_MASK) | header->next;
		if (proto != IPPROTO_FRAGMENT) {
			c->offset += proto == IPPROTO_AH ? (header->length + 2) * 4 :
							   (header->length + 1) * 8;
			continue;
		}
		c->offset += 8;
		if (header->fragment & bpf_htons(IPV6_FRAGMENT_OFFSET)) {
			*kind = KIND_LATER_FRAGMENT | header->next;
			return true;
		}
		/* With nothing to follow, it is a whole packet (RFC 6946). */
		if (header->fragment & bpf_htons(IPV6_MORE_FRAGMENTS))
			*kind |= KIND_FIRST_FRAGMENT;
	}
	return !is_extension(*kind);
}

static __always_inline bool parse_ipv6(struct cursor *c, struct packet *p)
{
	const struct ipv6hdr *ip = peek(c, sizeof(*ip));

	if (unlikely(!ip || ip->version != 6))
		return false;
	const __be64 *address = (const __be64 *)&ip->saddr;
	__u32 kind = ip->nexthdr;
	bool from_this_link = ip->hop_limit == ND_HOP_LIMIT;

	p->family = FAMILY_IPV6;
	p->ip_offset = c->offset;
	for (__u32 i = FIELD_SRC_HIGH; i <= FIELD_DST_LOW; i++)
		p->field[i] = bpf_be64_to_cpu(address[i]);
	note_traffic_class(p, bpf_ntohs(*(const __be16 *)ip) >> 4);
	c->offset += sizeof(*ip);
	end_after(c, bpf_ntohs(ip->payload_len));

	if (!c->copy) {
		if (unlikely(kind != IPPROTO_UDP && kind != IPPROTO_TCP && is_extension(kind)))
			return false;
	} else if (!skip_extensions(c, &kind)) {
		return false;
	}
	p->field[FIELD_KIND] = KIND_IPV6 | kind;
	if (kind & KIND_LATER_FRAGMENT)
		return c->offset <= c->end;
	if (!parse_transport(c, p, kind, IPPROTO_ICMPV6))
		return false;
	if (unlikely((__u8)kind == IPPROTO_ICMPV6) && from_this_link &&
	    p->field[FIELD_DETAIL] >= ND_FIRST_TYPE && p->field[FIELD_DETAIL] <= ND_LAST_TYPE)
		p->field[FIELD_KIND] = KIND_NEIGHBOR_DISCOVERY | kind;
	return true;
}

static __always_inline bool is_vlan(__be16 type)
{
	return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD) ||
	       type == bpf_htons(ETH_P_QINQ1);
}

static __always_inline bool skip_vlan_tags(struct cursor *c, struct packet *p, __be16 *type)
{
	__u32 most = c->copy ? MAX_VLAN_TAGS : MAX_DIRECT_VLAN_TAGS;

	for (__u32 seen = 0; is_vlan(*type); seen++) {
		const __be16 *tag = seen < most ? peek(c, 2 * sizeof(*tag)) : NULL;

		if (!tag)
			return false;
		if (seen == 0)
			p->field[FIELD_VLAN] = bpf_ntohs(tag[0]) & VLAN_ID_MASK;
		*type = tag[1];
		c->offset += 2 * sizeof(*tag);
	}
	return true;
}

static __always_inline bool has_ipv4_checksum(struct cursor c, __u8 words)
{
	__u64 sum = 0;

	for (__u32 i = 0; i < words; i++, c.offset += sizeof(__u32)) {
		const __u32 *word = peek(&c, sizeof(*word));

		if (!word)
			return false;
		sum += *word;
	}
	return sum % 0xffff == 0;
}

static __always_inline bool is_common_ethertype(__be16 type)
{
	return type == bpf_htons(ETH_P_IP) || type == bpf_htons(ETH_P_IPV6) ||
	       type == bpf_htons(ETH_P_ARP) || type == bpf_htons(ETH_P_PPP_SES) || is_vlan(type);
}

/* MPLS does not name its payload, and a pseudowire's inner MAC address can start as IP does. So it
 * takes a second sign besides the version. Returns an ethertype, or 0 for what is not IP. */
__noinline __u32 mpls_payload(frame_t *frame, __u32 offset, __u32 left)
{
	__u32 copy[sizeof(struct iphdr) / sizeof(__u32)];
	struct cursor c = { .frame = frame, .copy = copy, .offset = offset };
	const struct iphdr *ip = peek(&c, sizeof(*ip));

	if (!ip)
		return 0;
	if (ip->version == 4 && ip->ihl * 4 >= sizeof(*ip)) {
		if (bpf_ntohs(ip->tot_len) == left || has_ipv4_checksum(c, ip->ihl))
			return ETH_P_IP;
		return 0;
	}
	if (ip->version != 6)
		return 0;
	const __be16 *word = (const __be16 *)ip;
	__u32 length = sizeof(struct ipv6hdr) + bpf_ntohs(word[IPV6_LENGTH_WORD]);

	if (length == left || (length < left && !is_common_ethertype(word[ETH_TYPE_WORD])))
		return ETH_P_IPV6;
	return 0;
}

static __always_inline bool skip_mpls(struct cursor *c, struct packet *p, __be16 *type)
{
	p->mpls_offset = c->offset + MPLS_TC_BYTE;
	for (__u32 seen = 0; seen < MAX_MPLS_LABELS; seen++) {
		const __be32 *label = peek(c, sizeof(*label) + 1);

		if (!label)
			return false;
		c->offset += sizeof(*label);
		if (*label & bpf_htonl(MPLS_BOTTOM_OF_STACK)) {
			*type = bpf_htons(mpls_payload(c->frame, c->offset, c->end - c->offset));
			return true;
		}
	}
	return false;
}

static __always_inline bool skip_pppoe(struct cursor *c, __be16 *type)
{
	const __u8 *header = peek(c, PPPOE_HEADER_BYTES + 2);

	if (!header)
		return false;
	__u8 proto = header[PPPOE_HEADER_BYTES];

	/* A peer may leave out the protocol's leading zero byte (RFC 1661, 6.5). */
	c->offset += PPPOE_HEADER_BYTES + 1;
	if (proto == 0) {
		proto = header[PPPOE_HEADER_BYTES + 1];
		c->offset++;
	} else if (!c->copy) {
		return false;
	}
	*type = bpf_htons(proto == PPP_IPV4 ? ETH_P_IP : proto == PPP_IPV6 ? ETH_P_IPV6 : 0);
	return true;
}

static __always_inline bool skip_encapsulation(struct cursor *c, struct packet *p, __be16 *type)
{
	if (*type == bpf_htons(ETH_P_MPLS_UC) || *type == bpf_htons(ETH_P_MPLS_MC))
		return c->copy && skip_mpls(c, p, type);
	return *type != bpf_htons(ETH_P_PPP_SES) || skip_pppoe(c, type);
}

static __always_inline bool parse_network(struct cursor *c, struct packet *p, __be16 type)
{
	if (type == bpf_htons(ETH_P_IPV6))
		return parse_ipv6(c, p);
	if (type == bpf_htons(ETH_P_IP))
		return parse_ipv4(c, p);
	p->family = FAMILY_OTHER;
	p->field[FIELD_KIND] = KIND_OTHER;
	return true;
}

static __always_inline bool parse_frame(struct cursor *c, struct packet *p)
{
	__be16 type;

	if (frame_is_bare(p)) {
		type = frame_offload(c->frame).protocol;
		c->offset = c->copy ? p->bare_offset : 0;
		if (c->offset != p->bare_offset)
			return false;
	} else {
		const __be16 *ethernet = peek(c, ETH_HLEN);

		if (unlikely(!ethernet))
			return false;
		type = ethernet[ETH_TYPE_WORD];
		c->offset = ETH_HLEN;
		if (!skip_vlan_tags(c, p, &type))
			return false;
	}
	return skip_encapsulation(c, p, &type) && parse_network(c, p, type);
}

/* The direct parser stops short of anything that this one would not write again. */
__noinline __s32 parse_by_copying(frame_t *frame, struct packet *p)
{
	__u64 copy[sizeof(struct ipv6hdr) / sizeof(__u64)];

	if (!p)
		return false;
	struct cursor c = { .frame = frame, .copy = copy, .end = p->field[FIELD_LENGTH] };

	return parse_frame(&c, p);
}

/* Untagged IP gets copies of its own, in which every offset is a constant. */
static __always_inline bool parse_in_place(struct cursor *c, struct packet *p)
{
	enum {
		THROUGH_TCP_FLAGS = ETH_HLEN + sizeof(struct iphdr) + TCP_FLAGS_OFFSET + 1
	};
	const __be16 *start = frame_is_bare(p) ? NULL : peek(c, THROUGH_TCP_FLAGS);
	struct cursor untagged = *c;

	untagged.offset = ETH_HLEN;
	untagged.checked = THROUGH_TCP_FLAGS;
	if (likely(start && start[ETH_TYPE_WORD] == bpf_htons(ETH_P_IP)))
		return parse_ipv4(&untagged, p);
	if (likely(start && start[ETH_TYPE_WORD] == bpf_htons(ETH_P_IPV6)))
		return parse_ipv6(&untagged, p);
	return parse_frame(c, p);
}

/* Returns false for a malformed packet. */
static __always_inline bool parse(frame_t *frame, __u32 length, struct packet *p)
{
	frame_note_kind(frame, p);
	__u32 before_ip = frame_is_bare(p) ? frame_network_offset(frame) : 0;
	struct cursor c = { .frame = frame,
			    .data = (const __u8 *)(__u64)frame->data,
			    .data_end = (const __u8 *)(__u64)frame->data_end,
			    .end = length };

	__builtin_memset(p->field, 0, FIELD_TRANSPORT * sizeof(p->field[0]));
	p->field[FIELD_VLAN] = UNTAGGED;
	p->field[FIELD_LENGTH] = length;
	p->mpls_offset = 0;
	if (frame_is_bare(p))
		p->bare_offset = before_ip;
	bool is_whole = likely(parse_in_place(&c, p)) || parse_by_copying(frame, p);

	if (frame_is_bare(p))
		p->field[FIELD_LENGTH] -= before_ip;
	if (unlikely(frame_offload(frame).has_tag)) {
		p->field[FIELD_VLAN] = frame_offload(frame).tag & VLAN_ID_MASK;
		p->field[FIELD_LENGTH] += VLAN_TAG_BYTES;
	}
	return is_whole;
}
