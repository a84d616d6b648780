/* SPDX-License-Identifier: MIT */
/* What the program knows of one packet. */
#pragma once

#include "maps.h"

/* FIELD_KIND is one class, one fragment state and the protocol, added up. */
enum kind {
	KIND_PROTO_MASK = 0xff,
	KIND_FIRST_FRAGMENT = 1 << 8,
	KIND_LATER_FRAGMENT = 2 << 8,
	KIND_IPV4 = 0 << 10,
	KIND_IPV6 = 1 << 10,
	KIND_OTHER = 2 << 10,
	KIND_NEIGHBOR_DISCOVERY = 3 << 10,
};

enum {
	VLAN_ID_MASK = 0xfff,
	UNTAGGED = 4096
};

/* The family that follows from FIELD_KIND is kept beside it, since keys and marks ask for it. */
struct packet {
	__u64 field[FIELD_COUNT];
	__u64 now;
	/* The length with the rule's overhead, which its groups charge too. */
	__u32 cost_in_bytes;
	/* The set that made the last try fail, by not having met the latest edit; else 0. */
	__u32 outdated;
	/* The index of the rule that it met. */
	__u32 rule;
	__u8 family;
	/* Where the top label and the IP header are; 0 if the frame has none. */
	__u8 mpls_offset;
	__u8 ip_offset;
	__u8 padding;
};

static __always_inline __u64 cost_in_bytes(const struct rule *r, const struct packet *p)
{
	__s64 cost = (__s64)p->field[FIELD_LENGTH] + r->overhead;

	return likely(cost > 0) ? cost : 1;
}
