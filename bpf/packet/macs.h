/* SPDX-License-Identifier: MIT */
/* A frame's MAC addresses, which only a policy that names one has read. */
#pragma once

#include <linux/if_ether.h>

#include <bpf/bpf_endian.h>

#include "packet/frame.h"

/* No match accepts it, and a flow key's mask makes it 0. */
#define NO_MAC (1ULL << 48)

static __always_inline __u64 mac_at(const __be16 *words)
{
	return (__u64)bpf_ntohs(words[0]) << 32 | (__u64)bpf_ntohs(words[1]) << 16 |
	       bpf_ntohs(words[2]);
}

__noinline __s32 parse_macs(frame_t *frame, struct packet *p)
{
	if (!p)
		return 0;
	const __be16 *ethernet = (const __be16 *)(__u64)frame->data;

	p->field[FIELD_DST_MAC] = p->field[FIELD_SRC_MAC] = NO_MAC;
	if (!frame_is_bare(p) && (__u64)ethernet + 2 * ETH_ALEN <= frame->data_end) {
		p->field[FIELD_DST_MAC] = mac_at(ethernet);
		p->field[FIELD_SRC_MAC] = mac_at(ethernet + ETH_ALEN / 2);
	}
	return 0;
}
