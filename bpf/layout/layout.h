/* SPDX-License-Identifier: MIT */
/* The structs that the program stores, or shares with the loader. A change to what outlives a swap
 * (rules, sets, counters, the flow hash) needs a new LAYOUT_VERSION, and a converter. */
#pragma once

#include <linux/types.h>

#include "layout/fair.h"
#include "layout/lists.h"
#include "layout/shape.h"

#define ASSERT_SIZE(name, bytes) _Static_assert(sizeof(struct name) == (bytes), #name)

enum constant {
	LAYOUT_VERSION = 3,

	/* Buckets and counters live on a heap of pages, addressed in units. An object may
	 * run past the end of its page, into the tail, so that none is ever split. */
	UNIT_BYTES = 32,
	PAGE_UNITS = 8192,
	PAGE_TAIL_BYTES = 512,
	/* A bucket without a flow key gets two cache lines of its own. */
	SHARED_SET_UNITS = 4,

	WAYS = 4,
	MAX_KEY_WORDS = 5,
	MAX_GROUP_LEVELS = 8,
	/* A longer descent of the classifier goes on in bpf_loop, whose steps cost the verifier
	 * nothing. */
	MAX_INLINE_STEPS = 10,
	KIND_COUNT = 4096,
	/* One CPU's room for the packet in hand. */
	SCRATCH_BYTES = 512,
	/* The scratch has one such room more, before the CPUs'. It holds a zero, and the dump's
	 * request. */
	DUMP_REQUEST_OFFSET = 64,
	/* With USES_CONTENT, each CPU has so many rooms. Without, the last one still has. */
	ROOMS_WITH_CONTENT = 3,
	DUMP_RULE_BYTES = 256,
	DUMP_ODDS_BITS = 30,
	DUMP_LEAST_ODDS = 1 << 10,
	SAMPLE_DROPS = 1 << 0,
	SAMPLE_DELAYS = 1 << 1,
	SAMPLE_IS_BARE = 1 << 2,
	IOU_ROWS = 64,
	/* The places in which queue: codel tells the connections of one set apart. */
	CELLS_IN_ROW = 64,

	/* A tag is a family, 0 while the slot has never been used, under a count of refusals. */
	TAG_FAMILY_BITS = 2,
	REFUSAL_MANTISSA_BITS = 9,

	/* In a set's edit: a flow that has its home here may have an IOU. */
	SET_OWES = 1 << 30,

	RESULT_UNMATCHED = 0x7fffffff,
	RESULT_MALFORMED = 0x7ffffffe,
};

/* What a policy uses. The loader removes the code for the rest. */
enum feature {
	USES_SUPPLIED_CLOCK = 1 << 0,
	USES_FENCES = 1 << 1,
	USES_MANY_TREES = 1 << 2,
	USES_DEEP_TREES = 1 << 3,
	USES_KEYS = 1 << 4,
	USES_TRANSPORT_KEYS = 1 << 6,
	USES_DEVICES = 1 << 7,
	USES_BYTE_RATES = 1 << 8,
	USES_GROUPS = 1 << 9,
	USES_MARKS = 1 << 10,
	USES_MALFORMED_DROP = 1 << 11,
	USES_BARE_IP = 1 << 12,
	USES_GUARANTEES = 1 << 13,
	USES_COLOR_AWARENESS = 1 << 14,
	USES_MANY_RULES = 1 << 15,
	USES_LEASES = 1 << 16,
	USES_LISTS = 1 << 17,
	USES_MACS = 1 << 18,
	/* With USES_BARE_IP: some frames have an Ethernet header all the same. */
	USES_MIXED_FRAMES = 1 << 19,
	USES_BANS = 1 << 20,
	USES_BAN_INTO = 1 << 21,
	USES_OLD_VLAN_PUSH = 1 << 22,
	USES_FAIR_SENDERS = 1 << 23,
	USES_REGULARS = 1 << 24,
	USES_FAIR_CHILDREN = 1 << 25,
	USES_CONTENT = 1 << 26,
	USES_DELAYS = 1 << 27,
	USES_CODEL = 1 << 28,
	/* All is judged and counted as ever, and every frame then goes on as it came. */
	USES_OBSERVATION = 1 << 29,
	/* From Linux 6.2, a program may read the kernel's own record of a frame. */
	USES_FRAME_FLAGS = 1U << 31,
};

/* The features, and a bit for each meter and route that is used. */
struct usage {
	__u32 features;
	__u32 meters;
	__u32 routes;
	__u32 padding;
};
ASSERT_SIZE(usage, 16);

/* Fixed when the program is loaded. The loader writes each into the instructions that use it. */
struct config {
	__u64 hash_seed[MAX_KEY_WORDS][2];
	__u64 table_bytes;
	__u64 tree_steps;
	/* Where in the table each rule's counters have their address, with USES_MANY_RULES. */
	__u64 state_addresses;
	__u64 last_cpu;
	/* The end of the heap's first page, which may be a part of one or the size of several. */
	__u64 last_direct_unit;
	/* The heap address of the IOU rows. */
	__u64 ious;
	/* A lease is at most a burst shifted right by this. */
	__u64 lease_shift;
	/* Whether parse_content goes beyond the IP header, reads DNS, and keeps the name. */
	__u64 reads_transport, reads_questions, reads_names;
	/* The stretch of a payload that it takes, from the start of a word. */
	__u64 payload_from, payload_to;
	/* A bit for each list that has a table of bans. */
	__u64 banning_lists;
};

/* The high half of an immediate that the loader replaces. */
enum placeholder {
	/* The low half is an offset in the config. */
	PLACEHOLDER_SETTING = 0x5e771260,
	/* The same, for the operand of the jump that follows. */
	PLACEHOLDER_BOUND,
	/* The jump that follows depends on the low half's bits, in one word of the usage. */
	PLACEHOLDER_IF_FEATURES,
	PLACEHOLDER_UNLESS_FEATURES,
	PLACEHOLDER_UNLESS_METERS,
	PLACEHOLDER_UNLESS_ROUTES,
	/* Few packets come this way. */
	PLACEHOLDER_UNLIKELY,
	/* The address of the classifier's nodes, which the key words follow. */
	PLACEHOLDER_TABLE,
	/* The address of the first tree's entry for each kind of packet. */
	PLACEHOLDER_KINDS,
	/* The address of the heap's first page, which holds all of a small policy's state. */
	PLACEHOLDER_FIRST_PAGE,
	/* The address of the scratch, plus the low half. */
	PLACEHOLDER_SCRATCH,
	/* The array of lists, which only a policy that has some gets. */
	PLACEHOLDER_LISTS,
};

/* A packet as the classifier and the flow keys see it. The order is package classify's. */
enum field {
	FIELD_SRC_HIGH,
	FIELD_SRC_LOW,
	FIELD_DST_HIGH,
	FIELD_DST_LOW,
	FIELD_KIND,
	FIELD_SPORT,
	FIELD_DPORT,
	FIELD_DETAIL,
	FIELD_DSCP,
	FIELD_VLAN,
	FIELD_LENGTH,
	/* Source port, destination port, protocol and VLAN id, 16 bits each from the lowest. */
	FIELD_TRANSPORT,
	FIELD_SRC_MAC,
	FIELD_DST_MAC,
	/* Only with USES_CONTENT. The second detail is the TCP window or the ICMP code. */
	FIELD_TTL,
	FIELD_IP_LENGTH,
	FIELD_SECOND_DETAIL,
	FIELD_DNS_TYPE,
	FIELD_MARK,
	FIELD_PAYLOAD_LENGTH,
	/* Only with USES_DEVICES: the index of the one that the packet is on. */
	FIELD_DEVICE,
	FIELD_COUNT,
};

enum family {
	FAMILY_NONE,
	FAMILY_IPV4,
	FAMILY_IPV6,
	FAMILY_OTHER
};

/* One word of a flow key is a field under a mask. */
struct key_word {
	/* For IPv4 and for IPv6. The two differ only for an address, which other packets lack. */
	__u64 mask[2];
	__u64 field;
};
ASSERT_SIZE(key_word, 24);

/* A bucket gains num/den tokens a nanosecond and holds at most burst. A window has num 0, den 1. */
struct limit {
	__u64 num;
	__u64 den;
	__u64 burst;
};
ASSERT_SIZE(limit, 24);

/* Until full_at, in nanoseconds, a bucket lacks (full_at - now) * num + offset, in 1/den tokens. */
struct bucket {
	__u64 full_at;
	__u64 offset;
};
ASSERT_SIZE(bucket, 16);

enum bucket_index {
	BUCKET_COMMITTED,
	BUCKET_SECOND,
	BUCKET_GUARANTEE,
	BUCKET_COUNT
};

/* The head of a set. Slots follow it: each is its buckets, then its key. */
struct set {
	/* Odd while a CPU writes the set. */
	__u32 version;
	/* The edit whose limits the buckets are expressed in. */
	__u32 edit;
	/* The time of the latest write. No packet is judged at an earlier one. */
	__u64 clock;
	union {
		/* By this time, every flow that spilled from this set has a full bucket. */
		__u64 spill_until;
		/* Nothing spills from a shared set, which gives leases until this time. */
		__u64 leases_until;
	};
	__u16 tag[WAYS];
};
ASSERT_SIZE(set, 32);

/* Tokens that one CPU has taken from a shared bucket in advance. It fills a cache line. */
struct lease {
	__u64 tokens;
	__u64 expires;
	/* The bucket was empty, and is not worth another look before this time. */
	__u64 dry_until;
	__u32 edit;
	__u32 padding[9];
};
ASSERT_SIZE(lease, 64);

/* Tokens that passed while another CPU held the flow's set, and are yet to be charged. */
struct iou {
	/* The flow's hash in the high half, and the tokens in the low. */
	__u64 word;
	/* By this time the bucket would have gained them back. */
	__u64 void_at;
};

struct iou_row {
	struct iou of[WAYS];
};
ASSERT_SIZE(iou_row, 64);

enum meter {
	METER_NONE,
	METER_TWO_COLOR,
	METER_RFC2697,
	METER_RFC2698,
	METER_RFC4115,
	METER_FIXED_WINDOW,
	METER_SLIDING_WINDOW,
};

enum deed {
	DEED_DROP = 1 << 0,
	DEED_DSCP = 1 << 1,
	DEED_ECN = 1 << 2,
	DEED_PCP = 1 << 3,
	DEED_MPLS_TC = 1 << 4,
};

struct action {
	__u8 deeds;
	__u8 dscp;
	__u8 pcp;
	__u8 mpls_tc;
};
ASSERT_SIZE(action, 4);

enum rule_flag {
	RULE_COUNTS_BYTES = 1 << 0,
	RULE_HAS_PARENT = 1 << 1,
	RULE_HAS_GUARANTEE = 1 << 2,
	RULE_COLOR_AWARE = 1 << 3,
	RULE_OBSERVES = 1 << 4,
	RULE_OVERFLOW_PASSES = 1 << 5,
	RULE_OVERFLOW_DROPS = 1 << 6,
	RULE_FAIR_TO_SENDERS = 1 << 8,
	RULE_FAIR_TO_CHILDREN = 1 << 9,
	RULE_DELAYS = 1 << 12,
	RULE_FAIR_TO_HOSTS = 1 << 13,
	/* Other devices may have the next program, whose limits are in `before`. */
	RULE_TAKES_SETS_BACK = 1 << 15,
};

/* The short cuts through the meter, each for one size of slot. */
enum route {
	ROUTE_UNMETERED,
	/* A two-colour bucket, without a flow key and then by the words in its key. */
	ROUTE_SHARED,
	ROUTE_LEASED,
	ROUTE_ONE_WORD,
	ROUTE_TWO_WORDS,
	ROUTE_THREE_WORDS,
	ROUTE_FIVE_TUPLE,
	/* Any other meter, by its buckets. */
	ROUTE_SHARED_METER,
	ROUTE_ONE_WORD_WINDOW,
	ROUTE_ONE_WORD_PAIR,
	ROUTE_NONE,
};

enum counter_index {
	COUNT_CONFORM,
	COUNT_EXCEED,
	COUNT_VIOLATE,
	COUNT_DROPPED,
	COUNT_MARKED,
	COUNT_OVERFLOW,
	COUNT_CONTENDED,
	/* Of a rule's packets with the worst outcome, those that a group refused. */
	COUNT_BY_GROUP,
	COUNT_SLOTS,
	/* The device's own counters are at heap address 0. */
	COUNT_UNMATCHED = 0,
	COUNT_MALFORMED = 1,
	/* Among more_counters. The waits are in microseconds, where packets would be. */
	MORE_DELAYED = 6,
	MORE_WAITED = 7,
};

struct counter {
	__u64 packets;
	__u64 bytes;
};

/* One CPU's share of a rule's counters. */
struct counters {
	struct counter of[COUNT_SLOTS];
};
ASSERT_SIZE(counters, 128);

/* A rule or a group. The first cache line is all that one without a flow key needs. */
struct rule {
	/* Heap addresses. The sets are the shared set, the home sets and the spill sets. */
	__u32 counters;
	__u32 sets;
	/* One for each CPU, or 0. */
	__u32 leases;
	/* How often its limits have changed. */
	__u32 edit;
	__u32 parent;
	__u16 flags;
	__s16 overhead;
	__u8 route;
	__u8 meter;
	__u8 worst_outcome;
	/* FAMILY_OTHER, which hides the packet's family, if the key has no address. */
	__u8 least_family;
	/* For green, yellow and red. */
	struct action action[3];
	struct limit limit[BUCKET_COUNT];

	/* 0 without a flow key. */
	__u32 home_sets;
	__u32 spill_sets;
	/* Where in the table the key's other words are. */
	__u32 other_words;
	__u8 slot_buckets;
	__u8 key_words;
	struct key_word first_word;

	__u64 window;
	/* The fraction of a token by which a window's limit exceeds its burst, times window. */
	__u64 window_fraction;

	/* The latest edit: its time, the limits before it, and the longest refill after it. */
	__u64 edited_at;
	struct limit before[BUCKET_COUNT];
	__u64 longest_refill;

	/* Heap addresses, or 0: of a second struct counters for each CPU, and of codel's cells. */
	__u32 more_counters;
	__u32 cells;
	/* The nanoseconds for which a flow that its own meter refuses is banned, or 0. */
	__u64 ban;
	/* 0 unless it delays packets, or is above a rule that does. */
	__u64 longest_wait;
	struct fairness fair;
	struct ban_target ban_into;
	/* The heap address of the loads that go with the cells, or 0. */
	__u32 loads;
	struct host_key hosts;

	/* For a fair level: turns the time that its bucket takes to be full into a drain. */
	struct scale refill;
	struct family_head family;
	struct family_member child;
};
ASSERT_SIZE(rule, 384);

/* The scratch of sweep.c. */
struct sweep {
	__u64 zero;
	/* The shared set is number 0. */
	__u64 next_set;
	struct rule rule;
};

/* With a supplied clock, this comes with the frame and takes the decision back. */
struct probe {
	/* In: the time. Out: when the packet departs, or 0. */
	__u32 time_low;
	__u32 time_high;
	/* In: the frame's length. Out: a COUNT_ outcome. */
	__u32 value;
	/* Out: a rule's index or a RESULT_, and the index of the level that refused the packet. */
	__u32 rule;
	__u32 refuser;
};
ASSERT_SIZE(probe, 20);

/* What `policer dump` asks of the program. */
struct dump_request {
	/* The chance, in 2^-DUMP_ODDS_BITS, that a packet is taken if it passes, and if it is
	 * dropped. */
	__u32 odds[2];
	__u32 most_bytes;
	/* A bit for each rule that is wanted. In a large policy several share one. */
	__u8 rules[DUMP_RULE_BYTES];
};
ASSERT_SIZE(dump_request, 268);

/* A packet for `policer dump`. The bytes that were taken follow it. */
struct sample {
	__u64 time;
	/* A rule's index or a RESULT_, and the index of the level that refused it or
	 * RESULT_UNMATCHED. */
	__u32 rule;
	__u32 refuser;
	__u32 odds;
	__u32 length;
	__u32 taken;
	__u32 wire_bytes;
	__u32 segments;
	/* Where a bare frame's own bytes start, and with what. */
	__u16 start;
	__u16 protocol;
	/* A tag that is out of the bytes, unless its protocol is 0. */
	__u16 tag;
	__u16 tag_protocol;
	__u16 outcome;
	__u16 flags;
};
ASSERT_SIZE(sample, 48);
