/* SPDX-License-Identifier: MIT */
/* A packet's traits: values that the packets of a flood tend to share. None names a protocol above
 * TCP or UDP. What was learned is stored by their cells, so a change here makes that worthless.
 *
 * Like the parser, this is compiled once to read in place, and once to copy. */
#pragma once

#include "fair/drain.h"
#include "packet/parse.h"

enum {
	/* Of an IP header, a transport header and its payload, and the packet's end. */
	IP_TRAIT_BYTES = 10,
	FIRST_TRAIT_BYTES = 4,
	NEXT_TRAIT_BYTES = 10,
	LAST_TRAIT_BYTES = 24,
};

/* copy is room for the bytes, or NULL to read in place. Bytes that a copy cannot get are zeros. */
static __always_inline const void *bytes_at(frame_t *frame, __u64 offset, __u32 size, void *copy)
{
	if (copy) {
		if (!frame_load(frame, offset, copy, size))
			__builtin_memset(copy, 0, LAST_TRAIT_BYTES);
		return copy;
	}
	barrier_var(offset);
	if (unlikely(offset > 0x7fff))
		return NULL;
	const __u8 *bytes = (const __u8 *)(__u64)frame->data + offset;

	__builtin_assume(bytes != NULL);
	return likely((__u64)(bytes + size) <= frame->data_end) ? bytes : NULL;
}

static __always_inline __u8 trait_cell(__u32 value)
{
	return value * 0x9e3779b1 >> 24;
}

/* Long packets share cells with their neighbours, so that random lengths seldom fall among usual
 * ones. */
static __always_inline __u8 size_cell(__u32 size)
{
	const __u32 exact = 160, coarse = 16;

	return size < exact ? size : at_most(exact + (size - exact) / coarse, TRAIT_CELLS - 1);
}

static __always_inline __u8 ttl_in(const __u8 *ip, const struct packet *p)
{
	return likely(p->family == FAMILY_IPV4) ? ((const struct iphdr *)ip)->ttl :
						  ((const struct ipv6hdr *)ip)->hop_limit;
}

/* Leaves where the IP header ends, and how many bytes follow. */
static __always_inline void note_headers(const __u8 *ip, struct packet *p, __u32 *start,
					 __u32 *size)
{
	__u32 flags;

	if (likely(p->family == FAMILY_IPV4)) {
		const struct iphdr *v4 = (const struct iphdr *)ip;

		*start = v4->ihl * 4;
		*size = (__u16)(bpf_ntohs(v4->tot_len) - *start);
		flags = v4->tos << 8 | (v4->frag_off & bpf_htons(~IPV4_FRAGMENT_OFFSET)) | !v4->id;
	} else {
		/* The version and the traffic class, and then the flow label. */
		const __u32 word = *(const __u32 *)ip, label = bpf_htonl(0xfffff);

		*start = sizeof(struct ipv6hdr);
		*size = bpf_ntohs(((const struct ipv6hdr *)ip)->payload_len);
		flags = (word & ~label) << 16 | !(word & label);
	}
	*start += p->ip_offset;
	p->traits[TRAIT_TTL] = ttl_in(ip, p);
	p->traits[TRAIT_SIZE] = size_cell(*size);
	p->traits[TRAIT_FLAGS] = trait_cell(flags);
	p->traits[TRAIT_SPORT] = p->field[FIELD_SPORT] >> 8;
	p->traits[TRAIT_SERVICE] = trait_cell(p->field[FIELD_DPORT] << 16 ^
					      p->field[FIELD_DETAIL] << 12 ^ p->field[FIELD_KIND]);
}

/* Returns false if it cannot read them in place. A trait that the packet is too short for is 0. */
static __always_inline bool note_traits(frame_t *frame, struct packet *p, void *copy)
{
	const __u8 *ip = bytes_at(frame, p->ip_offset, IP_TRAIT_BYTES, copy);
	__u32 start, size;

	__builtin_memset(p->traits, 0, sizeof(p->traits));
	if (unlikely(!ip || p->family == FAMILY_OTHER))
		return ip;
	note_headers(ip, p, &start, &size);

	/* A payload's first bytes and its next, or else TCP's flags and window and then its
	 * options. */
	const bool is_tcp = (__u8)p->field[FIELD_KIND] == IPPROTO_TCP;
	const __u32 first = is_tcp ? 12 : 8, next = is_tcp ? 20 : 12;

	if (size < first + FIRST_TRAIT_BYTES)
		return true;
	const __u16 *halves = bytes_at(frame, start + first, FIRST_TRAIT_BYTES, copy);

	if (unlikely(!halves))
		return false;
	p->traits[TRAIT_FIRST] = trait_cell(halves[0]);
	p->traits[TRAIT_FIRST + 1] = trait_cell(halves[1]);

	const __u64 *last =
		bytes_at(frame, start + size - LAST_TRAIT_BYTES, LAST_TRAIT_BYTES, copy);
	const __u64 one_letter_case = 0x2020202020202020;

	if (unlikely(!last))
		return false;
#pragma unroll
	for (__u32 i = 0; i < LAST_TRAIT_BYTES / sizeof(*last); i++)
		p->traits[TRAIT_LAST + i] = (last[i] | one_letter_case) * 0x9e3779b97f4a7c15 >> 56;

	if (size < next + NEXT_TRAIT_BYTES)
		return true;
	const __u32 *words = bytes_at(frame, start + next, NEXT_TRAIT_BYTES, copy);

	if (unlikely(!words))
		return false;
	p->traits[TRAIT_NEXT] = trait_cell(words[0]);
	p->traits[TRAIT_NEXT + 1] = trait_cell(words[1]);
	p->traits[TRAIT_NEXT + 2] = trait_cell(*(const __u16 *)&words[2]);
	return true;
}

__noinline __s32 copy_traits(frame_t *frame, struct packet *p)
{
	__u64 copy[LAST_TRAIT_BYTES / sizeof(__u64)] = {};

	return p && note_traits(frame, p, copy);
}

__noinline __s32 read_traits(frame_t *frame, struct packet *p)
{
	return likely(p) && (likely(note_traits(frame, p, NULL)) || copy_traits(frame, p));
}

static __always_inline void read_ttl(frame_t *frame, struct packet *p)
{
	const __u8 *ip = bytes_at(frame, p->ip_offset, IP_TRAIT_BYTES, NULL);

	if (likely(ip && p->family != FAMILY_OTHER))
		p->traits[TRAIT_TTL] = ttl_in(ip, p);
	else
		copy_traits(frame, p);
}
