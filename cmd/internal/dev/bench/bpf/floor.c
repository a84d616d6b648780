// SPDX-License-Identifier: MIT
/* A floor for a workload: the clock, the loads that have to follow one another and the locked
 * writes of an exact policer, with none of its other work. */

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum {
	MOST_LOADS = 8
};

/* Each load is from a table of so many cache lines. The last line is then locked so many times. */
const volatile __u32 table_lines[MOST_LOADS], locks;

struct line {
	__u32 version, zero;
	__u64 rest[7];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct line);
	__uint(max_entries, 1);
} lines SEC(".maps");

SEC("xdp.frags")
__s32 least_work(struct xdp_md *frame)
{
	const struct iphdr *ip = (const struct iphdr *)((__u64)frame->data + ETH_HLEN);

	if ((__u64)(ip + 1) > frame->data_end || !bpf_ktime_get_ns())
		return XDP_ABORTED;
	__u32 hash = ip->saddr * 0x9e3779b1, first = 0;
	struct line *line = NULL;

#pragma unroll
	for (__u32 i = 0; i < MOST_LOADS; i++) {
		if (!table_lines[i])
			break;
		__u32 index = first + ((__u64)hash * table_lines[i] >> 32);

		line = bpf_map_lookup_elem(&lines, &index);
		if (!line)
			return XDP_ABORTED;
		first += table_lines[i] + line->zero;
	}
	for (__u32 i = 0; line && i < locks; i++)
		__sync_val_compare_and_swap(&line->version, 0, 0);
	return XDP_PASS;
}
