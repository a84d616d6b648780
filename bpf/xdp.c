// SPDX-License-Identifier: MIT
/* The XDP hook, which sees Ethernet frames as they were on the wire. */

#include <linux/bpf.h>

typedef struct xdp_md frame_t;

#include "police.h"

struct xdp_buff {
	__u32 flags;
} __attribute__((preserve_access_index));

extern void *bpf_cast_to_kern_ctx(void *context) __ksym;

/* The cast costs nothing, where the return from a helper can cost as much as the whole parser. */
static __always_inline __u32 frame_length(frame_t *frame)
{
	enum {
		XDP_FLAGS_HAS_FRAGS = 1
	};

	if (relies_on(USES_FRAME_FLAGS)) {
		const struct xdp_buff *buffer = bpf_cast_to_kern_ctx(frame);

		if (likely(!(buffer->flags & XDP_FLAGS_HAS_FRAGS)))
			return (__u64)frame->data_end - frame->data;
	}
	return bpf_xdp_get_buff_len(frame);
}

static __always_inline bool frame_load(frame_t *frame, __u32 offset, void *to, __u32 size)
{
	return !bpf_xdp_load_bytes(frame, offset, to, size);
}

static __always_inline void frame_store(frame_t *frame, __u32 offset, void *from, __u32 size)
{
	bpf_xdp_store_bytes(frame, offset, from, size);
}

static __always_inline __u32 frame_device(const frame_t *frame)
{
	return frame->ingress_ifindex;
}

static __always_inline struct offload frame_offload(__unused const frame_t *frame)
{
	return (struct offload){};
}

static __always_inline bool frames_merge(void)
{
	return false;
}

static __always_inline void frame_note_kind(__unused frame_t *frame, __unused struct packet *p)
{
}

static __always_inline bool frame_is_bare(__unused const struct packet *p)
{
	return false;
}

static __always_inline __u32 frame_network_offset(__unused frame_t *frame)
{
	return 0;
}

static __always_inline bool frame_retag(__unused frame_t *frame, __unused __u16 tag)
{
	return false;
}

/* It precedes the frame, as metadata. */
static __always_inline struct probe *probe_of(const frame_t *frame)
{
	struct probe *probe = (struct probe *)(__u64)frame->data_meta;

	return (__u64)(probe + 1) <= frame->data ? probe : NULL;
}

static __always_inline bool frame_read_probe(const frame_t *frame, struct probe *probe)
{
	const struct probe *given = probe_of(frame);

	if (given)
		*probe = *given;
	return given;
}

static __always_inline void frame_write_probe(frame_t *frame, const struct probe *probe)
{
	struct probe *given = probe_of(frame);

	if (given)
		*given = *probe;
}

SEC("xdp.frags")
__s32 policer(struct xdp_md *frame)
{
	return police(frame).drops ? XDP_DROP : XDP_PASS;
}
