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

static __always_inline __u32 frame_device(const frame_t *frame)
{
	return frame->ifindex;
}

static __always_inline struct offload frame_offload(const frame_t *frame)
{
	return (struct offload){
		.segment_size = frame->gso_size,
		.segments = frame->gso_segs,
		.mark = frame->mark,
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

/* The kernel does not tell where the network header starts. But it reads from there on request,
 * and fails past the end of the first buffer. */
static __always_inline bool network_starts_within(frame_t *frame, __u32 bytes)
{
	__u32 first_buffer = frame->data_end - frame->data;
	__u8 byte;

	return first_buffer <= bytes ||
	       !bpf_skb_load_bytes_relative(frame, first_buffer - bytes - 1, &byte, sizeof(byte),
					    BPF_HDR_START_NET);
}

/* The bytes cannot tell, since an IPv4 source may read as an ethertype. */
__noinline __s32 has_ethernet_header(frame_t *frame)
{
	return is_vlan(frame->protocol) || (!network_starts_within(frame, ETH_HLEN - 1) &&
					    network_starts_within(frame, ETH_HLEN));
}

static __always_inline void frame_note_kind(frame_t *frame, struct packet *p)
{
	if (uses(USES_MIXED_FRAMES))
		p->has_ethernet = has_ethernet_header(frame);
}

static __always_inline bool frame_is_bare(const struct packet *p)
{
	return uses(USES_BARE_IP) && !p->has_ethernet;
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

	/* Without its clock's type, a socket behind an IFB takes the time for that of arrival. The
	 * helper that sets the type refuses all but plain IP. */
	if (frame->tstamp - time > horizon &&
	    bpf_skb_set_tstamp(frame, time, BPF_SKB_TSTAMP_DELIVERY_MONO))
		frame->tstamp = time;
	/* Before Linux 6.7, fq sends this priority at once. */
	if ((frame->priority & TC_PRIO_MAX) == TC_PRIO_CONTROL)
		frame->priority--;
}

/* A packet that waits holds up all that fq takes for the same flow. The kernel's own hash stops at
 * an MPLS label, and may be that of a tunnel through which the packet came. */
static __always_inline void name_flow(frame_t *frame, const struct packet *p)
{
	__u64 flow = (__u64)p->delay.connection << 16 | p->field[FIELD_VLAN];

	if (uses(USES_MACS))
		flow += mix(mix(p->field[FIELD_SRC_MAC]) + p->field[FIELD_DST_MAC]);
	bpf_set_hash(frame, mix(flow * setting(hash_seed[0][0])) >> 32);
}

/* For each frame on a hook with a shaper, whatever its rule. */
__noinline __s32 hand_to_fq(frame_t *frame)
{
	const struct packet *p = own_scratch();

	if (!p)
		return 0;
	/* Routed multicast and MPLS keep their time of arrival, by the wall clock. fq would take it
	 * for a departure beyond its horizon, and drop them. */
	if (frame->ingress_ifindex && frame->tstamp_type != BPF_SKB_TSTAMP_DELIVERY_MONO)
		frame->tstamp = 0;
	if (p->delay.names_flow)
		name_flow(frame, p);
	if (p->delay.depart_at)
		hold_until(frame, p->delay.depart_at);
	return 0;
}

/* TC_ACT_UNSPEC is also TCX_NEXT: other tools' programs and filters still see the packet. */
SEC("tc")
__s32 policer(struct __sk_buff *frame)
{
	struct decision d = police(frame);

	/* Sparing the drops this call would cost Linux 6.1's verifier many times as much. */
	if (frames_wait() && !uses(USES_OBSERVATION))
		hand_to_fq(frame);
	return d.drops ? TC_ACT_SHOT : TC_ACT_UNSPEC;
}
