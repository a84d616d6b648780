// SPDX-License-Identifier: MIT
/* The tc hook, under tcx or clsact and in either direction. It sees frames as offloads leave them.
 */

#include <linux/bpf.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>

typedef struct __sk_buff frame_t;

#include "police.h"

static __always_inline __u32 frame_length(frame_t *frame)
{
	return frame->len;
}

static __always_inline bool frame_load(frame_t *frame, __u32 offset, void *to, __u32 size)
{
	return !bpf_skb_load_bytes(frame, offset, to, size);
}

/* The flag keeps right a sum over the whole packet, which a NIC may have supplied. */
static __always_inline void frame_store(frame_t *frame, __u32 offset, void *from, __u32 size)
{
	bpf_skb_store_bytes(frame, offset, from, size, BPF_F_RECOMPUTE_CSUM);
}

static __always_inline struct offload frame_offload(const frame_t *frame)
{
	return (struct offload){
		.segment_size = frame->gso_size,
		.segments = frame->gso_segs,
		.protocol = frame->protocol,
		.tag = frame->vlan_tci,
		.tag_protocol = frame->vlan_proto,
		.has_tag = frame->vlan_present,
	};
}

static __always_inline bool frames_merge(void)
{
	return true;
}

static __always_inline bool frame_is_bare(void)
{
	return uses(USES_BARE_IP);
}

/* A tunnel may leave its outer headers in front. The kernel reads from the network header on
 * request, but does not tell where that is, so its bytes are looked for. */
__noinline __s32 find_network_header(frame_t *frame)
{
	enum {
		MOST_OUTER_BYTES = 128
	};
	struct {
		__u64 first, second;
	} wanted, found;
	__u32 size = sizeof(wanted);

#pragma nounroll
	while (size && bpf_skb_load_bytes_relative(frame, 0, &wanted, size, BPF_HDR_START_NET))
		size--;
	/* A runt is all that is left of the frame. */
	if (size < sizeof(wanted))
		return frame->len - size <= MOST_OUTER_BYTES ? frame->len - size : 0;
#pragma nounroll
	for (__u32 offset = 0; offset <= MOST_OUTER_BYTES; offset += 2)
		if (frame_load(frame, offset, &found, sizeof(found)) &&
		    found.first == wanted.first && found.second == wanted.second)
			return offset;
	return 0;
}

static __always_inline __u32 frame_network_offset(frame_t *frame)
{
	return find_network_header(frame);
}

/* Before Linux 6.12, a push over a second tag leaves a received frame unreadable to the stack. */
static __always_inline bool frame_retag(frame_t *frame, __u16 tag)
{
	__be16 protocol = frame->vlan_proto;

	if (uses(USES_OLD_VLAN_PUSH) && (frame->protocol == bpf_htons(ETH_P_8021Q) ||
					 frame->protocol == bpf_htons(ETH_P_8021AD)))
		return false;
	return !bpf_skb_vlan_pop(frame) && !bpf_skb_vlan_push(frame, protocol, tag);
}

/* It is the control buffer, which the kernel lets a program reach only field by field. */
static __always_inline bool frame_read_probe(const frame_t *frame, struct probe *probe)
{
	const volatile __u32 *cb = frame->cb;

	*probe = (struct probe){ .time_low = cb[0], .time_high = cb[1], .value = cb[2] };
	return true;
}

static __always_inline void frame_write_probe(frame_t *frame, const struct probe *probe)
{
	volatile __u32 *cb = frame->cb;

	cb[0] = probe->time_low;
	cb[1] = probe->time_high;
	cb[2] = probe->value;
	cb[3] = probe->rule;
	cb[4] = probe->refuser;
}

/* fq holds the frame until then. A later time that its socket has set stays, unless it is beyond
 * fq's horizon and so of another clock. */
static __always_inline void hold_until(frame_t *frame, __u64 time)
{
	const __u64 horizon = 10000000000;

	if (frame->tstamp - time > horizon)
		frame->tstamp = time;
	/* Before Linux 6.7, fq sends this priority at once. */
	if ((frame->priority & TC_PRIO_MAX) == TC_PRIO_CONTROL)
		frame->priority--;
}

/* TC_ACT_UNSPEC is also TCX_NEXT: other tools' programs and filters still see the packet. */
SEC("tc")
__s32 policer(struct __sk_buff *frame)
{
	struct decision d = police(frame);

	if (frames_wait() && d.depart_at)
		hold_until(frame, d.depart_at);
	return d.drops ? TC_ACT_SHOT : TC_ACT_UNSPEC;
}
