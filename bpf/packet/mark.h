/* SPDX-License-Identifier: MIT */
/* Rewrites the bits that an action marks, and no others. */
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>

#include <bpf/bpf_endian.h>

#include "packet/frame.h"

enum marking {
	UNMARKED,
	MARKED,
	MUST_GO
};

static __always_inline void set_bits(frame_t *frame, __u32 offset, __u8 mask, __u8 bits)
{
	__u8 byte;

	if (uses(USES_OBSERVATION) || !frame_load(frame, offset, &byte, sizeof(byte)))
		return;
	byte = (byte & ~mask) | (bits & mask);
	frame_store(frame, offset, &byte, sizeof(byte));
}

/* RFC 1624, equation 3. */
static __always_inline __u16 updated_checksum(__u16 checksum, __u16 before, __u16 after)
{
	__u32 sum = (__u32)(__u16)~checksum + (__u16)~before + after;

	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* ECN cannot tell a sender that does not use it to slow down. Such a packet is to be dropped. */
static __always_inline enum marking mark_ip(frame_t *frame, const struct packet *p,
					    const struct action *a)
{
	__u16 word[offsetof(struct iphdr, saddr) / sizeof(__u16)];
	__u16 *checksum = &word[offsetof(struct iphdr, check) / sizeof(__u16)];

	if (!frame_load(frame, p->ip_offset, word, sizeof(word)))
		return UNMARKED;
	__u32 shift = p->family == FAMILY_IPV6 ? 4 : 0;
	__u16 before = word[0], first = bpf_ntohs(before);

	if (a->deeds & DEED_ECN) {
		if (!(first >> shift & ECN_MASK))
			return MUST_GO;
		first |= ECN_CE << shift;
	}
	if (a->deeds & DEED_DSCP)
		first = (first & ~(0xfc << shift)) | a->dscp << 2 << shift;
	word[0] = bpf_htons(first);
	if (word[0] == before || uses(USES_OBSERVATION))
		return MARKED;
	if (p->family == FAMILY_IPV4)
		*checksum = updated_checksum(*checksum, before, word[0]);
	frame_store(frame, p->ip_offset, word, sizeof(word));
	return MARKED;
}

__noinline __s32 mark(frame_t *frame, const struct packet *p, const struct action *a)
{
	enum marking marking = UNMARKED;

	if (!p || !a)
		return UNMARKED;
	if (a->deeds & (DEED_DSCP | DEED_ECN) && p->family != FAMILY_OTHER)
		marking = mark_ip(frame, p, a);
	if (marking == MUST_GO)
		return MUST_GO;
	if (a->deeds & DEED_PCP && p->field[FIELD_VLAN] != UNTAGGED) {
		if (!frame_offload(frame).has_tag) {
			set_bits(frame, ETH_HLEN, 0xe0, a->pcp << 5);
			marking = MARKED;
		} else if (uses(USES_OBSERVATION) ||
			   frame_retag(frame, (frame_offload(frame).tag & 0x1fff) | a->pcp << 13)) {
			marking = MARKED;
		}
	}
	if (a->deeds & DEED_MPLS_TC && p->mpls_offset) {
		set_bits(frame, p->mpls_offset, 0x0e, a->mpls_tc << 1);
		marking = MARKED;
	}
	return marking;
}
