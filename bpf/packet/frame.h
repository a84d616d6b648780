/* SPDX-License-Identifier: MIT */
/* All that differs between hooks. A hook's file names its context frame_t, and defines these. */
#pragma once

#include "packet/packet.h"

/* What the kernel keeps beside a frame's bytes. Only the fields that are used get read. */
struct offload {
	/* The payload of a full segment, or 0 for a frame that is not merged. */
	__u32 segment_size;
	/* 0 where the kernel has not counted them. */
	__u32 segments;
	/* The firewall mark. */
	__u32 mark;
	/* What a bare frame starts with. */
	__be16 protocol;
	/* The outermost VLAN tag, if it has been taken out of the bytes. */
	__u16 tag;
	__be16 tag_protocol;
	bool has_tag;
};

/* The bytes from the frame's start, in all of its buffers. */
static __always_inline __u32 frame_length(frame_t *frame);
static __always_inline bool frame_load(frame_t *frame, __u32 offset, void *to, __u32 size);
static __always_inline void frame_store(frame_t *frame, __u32 offset, void *from, __u32 size);

static __always_inline __u32 frame_device(const frame_t *frame);
static __always_inline struct offload frame_offload(const frame_t *frame);
static __always_inline bool frames_merge(void);
/* Replaces a tag that is out of the bytes. */
static __always_inline bool frame_retag(frame_t *frame, __u16 tag);

/* A bare frame has no Ethernet header. The first of these comes before the others. */
static __always_inline void frame_note_kind(frame_t *frame, struct packet *p);
static __always_inline bool frame_is_bare(const struct packet *p);
static __always_inline __u32 frame_network_offset(frame_t *frame);

/* How replay and the tests give the program a time and a length, and learn its decision. */
static __always_inline bool frame_read_probe(const frame_t *frame, struct probe *probe);
static __always_inline void frame_write_probe(frame_t *frame, const struct probe *probe);

/* Only tc can hold packets, so no other program has the code for it. */
static __always_inline bool frames_wait(void)
{
	return frames_merge() && relies_on(USES_DELAYS);
}
