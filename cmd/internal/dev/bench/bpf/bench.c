// SPDX-License-Identifier: MIT
/* The benchmark's harness, and the programs that the policer is measured against. */

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Which sources the harness sends from. With octaves, the kth is drawn in proportion to 1/k. */
volatile __u32 sources, octaves;
/* The first 32 bits of its IPv6 sources are one of the first last_network + 1 of these. */
volatile __u32 last_network, networks[4096] = { 0x20010db8 };
/* The LRU program's bucket, in nanoseconds: what a packet costs, and the burst. */
volatile __u64 packet_time, burst_time;

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, 1);
} under_test SEC(".maps"), tc_under_test SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, __be32);
	__type(value, __u64);
	__uint(max_entries, 1 << 20);
} lru_buckets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __be32);
	__type(value, __u32);
	__uint(max_entries, 1);
} hash_hosts SEC(".maps");

struct prefix {
	__u32 bits;
	__be32 address;
};

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct prefix);
	__type(value, __u32);
	__uint(max_entries, 100000);
} lpm_prefixes SEC(".maps");

/* NULL unless the frame has room for either IP header. */
static __always_inline struct ethhdr *ethernet_of(const struct xdp_md *frame)
{
	struct ethhdr *ethernet = (struct ethhdr *)(__u64)frame->data;

	return (__u64)(ethernet + 1) + sizeof(struct ipv6hdr) <= frame->data_end ? ethernet : NULL;
}

/* One to one, and without the even spacing that would flatter a hash or a trie. */
static __always_inline __u32 scatter(__u32 number)
{
	number = (number + 1) * 0x9e3779b1;
	return (number ^ number >> 15) * 0x2c1b3c6d;
}

static __always_inline __s32 run_from(struct xdp_md *frame, __u32 number)
{
	struct ethhdr *ethernet = ethernet_of(frame);

	if (!ethernet)
		return XDP_ABORTED;
	if (ethernet->h_proto == bpf_htons(ETH_P_IP))
		((struct iphdr *)(ethernet + 1))->saddr = bpf_htonl(scatter(number));
	else
		*(__be64 *)&((struct ipv6hdr *)(ethernet + 1))->saddr = bpf_cpu_to_be64(
			(__u64)networks[number & last_network & 4095] << 32 | scatter(number));
	bpf_tail_call_static(frame, &under_test, 0);
	return XDP_ABORTED;
}

SEC("xdp.frags")
__s32 harness(struct xdp_md *frame)
{
	__u64 dice = bpf_get_prandom_u32();
	__u32 number = dice * sources >> 32;

	if (octaves)
		number = (number | sources) >> (1 + ((__u8)dice * octaves >> 8));
	return run_from(frame, number);
}

/* Sends from each source once, counting down. */
SEC("xdp.frags")
__s32 sweep(struct xdp_md *frame)
{
	return run_from(frame, --sources);
}

SEC("xdp.frags")
__s32 nothing(void)
{
	return XDP_PASS;
}

SEC("xdp.frags")
__s32 drop_all(void)
{
	return XDP_DROP;
}

SEC("xdp.frags")
__s32 clock_only(void)
{
	return bpf_ktime_get_ns() ? XDP_PASS : XDP_DROP;
}

SEC("xdp.frags")
__s32 clock_and_drop(void)
{
	return bpf_ktime_get_ns() ? XDP_DROP : XDP_PASS;
}

/* The same harness at tc, for IPv4. It returns 0, as XDP's does, only if it fails. */
static __always_inline __s32 run_at_tc(struct __sk_buff *frame)
{
	__u32 number = (__u64)bpf_get_prandom_u32() * sources >> 32;
	struct iphdr *ip = (struct iphdr *)((__u64)frame->data + ETH_HLEN);

	if ((__u64)(ip + 1) > frame->data_end)
		return 0;
	ip->saddr = bpf_htonl(scatter(number));
	bpf_tail_call_static(frame, &tc_under_test, 0);
	return 0;
}

SEC("tc")
__s32 tc_harness(struct __sk_buff *frame)
{
	return run_at_tc(frame);
}

/* For a program on a supplied clock, which takes the time and the length from here. */
SEC("tc")
__s32 tc_clock_harness(struct __sk_buff *frame)
{
	volatile __u32 *probe = frame->cb;
	__u64 now = bpf_ktime_get_ns();

	probe[0] = now;
	probe[1] = now >> 32;
	probe[2] = frame->len;
	return run_at_tc(frame);
}

SEC("tc")
__s32 tc_drop_all(void)
{
	return TC_ACT_SHOT;
}

SEC("tc")
__s32 tc_clock_only(void)
{
	return bpf_ktime_get_ns() ? TC_ACT_UNSPEC : TC_ACT_SHOT;
}

/* The usual XDP rate limiter at its fastest: IPv4 only, with no lock and no counters. */
SEC("xdp.frags")
__s32 lru(struct xdp_md *frame)
{
	struct ethhdr *ethernet = ethernet_of(frame);

	if (!ethernet || ethernet->h_proto != bpf_htons(ETH_P_IP))
		return XDP_ABORTED;
	__be32 source = ((struct iphdr *)(ethernet + 1))->saddr;
	__u64 now = bpf_ktime_get_ns();
	__u64 *full_at = bpf_map_lookup_elem(&lru_buckets, &source);
	__u64 after = (full_at && *full_at > now ? *full_at : now) + packet_time;

	if (after > now + burst_time)
		return XDP_DROP;
	if (full_at)
		*full_at = after;
	else
		bpf_map_update_elem(&lru_buckets, &source, &after, BPF_ANY);
	return XDP_PASS;
}

SEC("xdp.frags")
__s32 lpm(struct xdp_md *frame)
{
	struct ethhdr *ethernet = ethernet_of(frame);

	if (!ethernet || ethernet->h_proto != bpf_htons(ETH_P_IP))
		return XDP_ABORTED;
	struct prefix source = { 32, ((struct iphdr *)(ethernet + 1))->saddr };

	return bpf_map_lookup_elem(&lpm_prefixes, &source) ? XDP_PASS : XDP_ABORTED;
}

/* The least that a blocklist of hosts can do: IPv4 only, with no counters. */
SEC("xdp.frags")
__s32 hash(struct xdp_md *frame)
{
	struct ethhdr *ethernet = ethernet_of(frame);

	if (!ethernet || ethernet->h_proto != bpf_htons(ETH_P_IP))
		return XDP_ABORTED;
	__be32 source = ((struct iphdr *)(ethernet + 1))->saddr;

	return bpf_map_lookup_elem(&hash_hosts, &source) ? XDP_DROP : XDP_ABORTED;
}
