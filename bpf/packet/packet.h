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
	UNTAGGED = 4096,
	ECN_MASK = 3,
	ECN_CE = 3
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

/* Why a level left a packet undecided. */
enum obstacle {
	SET_HAS_CHANGED,
	SET_IS_HELD,
	/* It has not met the level's latest edit. */
	SET_IS_OUTDATED,
	SET_HAS_IOUS,
	NO_ROOM
};

/* A flow's IOU as it was read, which of its row that is or WAYS, and whether the row has any. */
struct iou_search {
	__u64 word;
	__u32 name, way, in_row;
};

/* A packet's visit to one level. A route uses only the room for the key. */
struct visit {
	__u32 request, answer;
	__u32 family;
	__u64 hash;
	__u64 first_word;
	__u64 other_words[MAX_KEY_WORDS - 1];
	/* The flow's place, with heap addresses for pointers. */
	__u32 home, home_version;
	__u32 at, at_version;
	__u8 way;
	bool claims;
	__u8 obstacle;
	/* The version of the last set that was held, and how many tries in a row it stopped. */
	__u32 held_version, times_held;
	struct reading reading;
	struct iou_search iou;
};

enum fate {
	/* Also that of a packet whose wait is zero. */
	WAITS,
	/* It waits too, and tells its sender to slow down. */
	MARKED_AS_SIGNAL,
	DROPPED
};

/* A packet on its way through a shaper. A time of 0 stands for now. */
struct delay {
	/* When it fits all the groups so far, and when the guarantee of one of them covers it. */
	__u64 groups_ready_at, groups_covered_at;
	/* The longest that it takes up any level's rate. */
	__u64 turn;
	/* When it is due at the end of the queue, when it leaves, and what fq is told. */
	__u64 departure, leaves_at, depart_at;
	/* The time at its queue. */
	__u64 now;
	/* With this packet, until it is known to pass. */
	struct load load, host_load;
	__u32 connection;
	__u8 fate, standing;
	bool can_wait, is_held_by_group, needs_turn, names_flow;
};

/* Strings of bytes as words that the classifier reads like fields, the first byte at the top. */
struct content {
	__u64 payload[32];
	/* A DNS name, backwards and in lower case, with marks around its labels and at its end. */
	__u64 name[32];
	/* The start of a DNS message that is not all in the first buffer. */
	__u8 message[272];
	/* The index of the 0 that closes the name. */
	__u8 name_end;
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
	/* The indexes of the rule that it met, of the group in hand, and of the level below that.
	 */
	__u32 rule, level, child;
	/* The rule's answer, during the second climb. */
	__u32 own_answer;
	/* The index of the group that refused it, and that group's answer. */
	__u32 refuser, refusal;
	/* That of a fair level, before this packet. */
	__u32 drain;
	/* A bit for each list that holds the source, and the destination; or NOT_LOOKED_UP. */
	__s32 lists_holding[2];
	/* Where the transport header starts, in a frame that can be merged. */
	__u16 transport_offset;
	/* It follows from FIELD_KIND, but keys and marks ask for it often. */
	__u8 family;
	/* The ECN bits of an IP packet, if frames can wait. */
	__u8 ecn;
	/* Where the top label's traffic class is, or 0; and the IP header, if there is one. */
	__u8 mpls_offset;
	__u8 ip_offset;
	/* Where a bare frame's own bytes start. */
	__u8 bare_offset;
	/* Set only on a device that also carries bare frames. */
	bool has_ethernet;
	/* Under a level that remembers. The TTL is there even if it has no other traits. */
	__u8 traits[TRAITS] __attribute__((aligned(8)));
	bool has_traits;
	struct visit visit;
	struct delay delay;
	/* Only with USES_CONTENT; else it lies in the next CPU's room. A map that can be mapped
	 * starts at a page, so no cache line is shared by two CPUs. */
	struct content content __attribute__((aligned(SCRATCH_BYTES)));
};
_Static_assert(offsetof(struct packet, content) == 512, "package classify has its place");
_Static_assert(sizeof(struct packet) == ROOMS_WITH_CONTENT * SCRATCH_BYTES, "its rooms hold it");

/* Each program has its own scratch, since an XDP run can interrupt a tc run on the same CPU. */
static __always_inline struct packet *own_scratch(void)
{
	__u64 cpu = bpf_get_smp_processor_id();

	if (exceeds(cpu, last_cpu))
		return NULL;
	__u64 offset = cpu * SCRATCH_BYTES;

	if (relies_on(USES_CONTENT))
		offset *= ROOMS_WITH_CONTENT;
	struct packet *p = (void *)(filled_in(PLACEHOLDER_SCRATCH, SCRATCH_BYTES) + offset);

	__builtin_assume(p != NULL);
	p->cpu = cpu;
	return p;
}
