/* SPDX-License-Identifier: MIT */
/* What the program knows of one packet. It lies in per-CPU scratch, as the stack is small. */
#pragma once

#include "layout/constants.h"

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

enum color {
	GREEN,
	YELLOW,
	RED
};

/* One packet against one flow's buckets. */
struct reading {
	__u64 now;
	__u64 cost;
	__u64 debt[BUCKET_COUNT];
	/* A bit for each bucket that is to pay, and CHARGE_OVERDRAFT. */
	__u32 charges;
	__u8 arrives;
	/* A merged frame cannot be split, so a full bucket takes it whatever it costs. */
	bool is_merged;
};

/* A packet's visit to one level by the general route. The quick routes use only the key. */
struct visit {
	/* The level's index, what is asked of it, and its latest answer. */
	__u32 index;
	__u32 request;
	__u32 answer;
	/* The flow's key, and the hash that names it in an IOU. */
	__u32 family;
	__u64 first_word;
	__u64 other_words[MAX_KEY_WORDS - 1];
	__u32 name;
	/* Its place, with heap addresses for pointers. */
	__u32 home, home_version;
	__u32 at, at_version;
	__u8 way;
	bool claims;
	struct reading reading;
	/* What it owes; its IOU as it was read; and which of its row that is, or WAYS. */
	__u64 owed;
	__u64 iou;
	__u32 iou_way;
	/* What stopped the last try, or 0: a set that had not met the latest edit, and the version
	 * of one that another CPU held. */
	__u32 outdated;
	__u32 held;
	/* The last such version, and how many tries in a row it has stopped. */
	__u32 last_held;
	__u32 times_held;
};

enum queueing {
	/* Also the fate of a packet whose wait is zero. */
	WAITS,
	GOES_AHEAD,
	/* It is to be marked or dropped, so that its sender slows down. */
	SIGNALLED,
	REFUSED
};

/* A packet on its way through a shaper. A time of 0 stands for now. */
struct delay {
	/* The latest level's reading: when the packet fits, when a guarantee covers it, and how
	 * long the bucket takes to be full. */
	__u64 ready_at, covered_at, lag;
	/* The same for the groups together. */
	__u64 groups_ready_at, groups_covered_at;
	/* The longest that it takes up any level's rate. */
	__u64 turn;
	/* When it is due, and when it is sent, which is now if it goes ahead. */
	__u64 departure, depart_at;
	/* Copies, until the set is locked. */
	struct bucket queue;
	__u64 cell;
	__u32 connection;
	__u8 fate, trouble;
	bool is_held_by_group, is_covered, is_marked, needs_turn, has_no_slot;
};

struct packet {
	__u64 field[FIELD_COUNT];
	__u64 now;
	/* What the frame is on the wire: one packet of its length, unless it is merged. */
	__u32 bytes;
	__u32 segments;
	/* The bytes with the rule's overhead, which its groups charge too. */
	__u32 cost_in_bytes;
	__u32 cpu;
	/* Picks the packets for a dump. It lasts from one to the next. */
	__u32 dice;
	/* The index of the rule that it met. */
	__u32 rule;
	/* The index of the group that refused it, and that group's answer. */
	__u32 refuser;
	__u32 refusal;
	/* For a fair level: its drain before this packet, and the index of the level below it. */
	__u32 drain;
	__u32 child;
	/* A bit for each list that has been asked about an address, and for each that holds it. */
	__u32 lists_asked;
	__u32 lists_holding;
	/* Where the transport header starts, in a frame that can be merged. */
	__u16 transport_offset;
	/* It follows from FIELD_KIND, but keys and marks ask for it often. */
	__u8 family;
	/* Where the top label's traffic class is, or 0; and the IP header, if there is one. */
	__u8 mpls_offset;
	__u8 ip_offset;
	/* Where a bare frame's own bytes start. */
	__u8 bare_offset;
	/* Set only on a device that also carries bare frames. */
	bool has_ethernet;
	struct visit visit;
	struct delay delay;
};
_Static_assert(sizeof(struct packet) <= SCRATCH_BYTES - 64, "no cache line is shared by two CPUs");

/* Each program has its own scratch, since an XDP run can interrupt a tc run on the same CPU. */
static __always_inline struct packet *own_scratch(void)
{
	__u64 cpu = bpf_get_smp_processor_id();

	if (exceeds(cpu, last_cpu))
		return NULL;
	struct packet *p =
		(void *)(filled_in(PLACEHOLDER_SCRATCH, SCRATCH_BYTES) + cpu * SCRATCH_BYTES);

	__builtin_assume(p != NULL);
	p->cpu = cpu;
	return p;
}
