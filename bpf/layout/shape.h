/* SPDX-License-Identifier: MIT */
/* The part of layout.h that is for shapers. */
#pragma once

#include <linux/types.h>

enum shape_constant {
	/* The places in which a shaper with fair: src or dst tells hosts apart. */
	HOSTS = 1024,
};

/* The nanoseconds for which a connection or a host has lately taken up a bucket's rate. */
struct load {
	/* In 2^20 ns: the low bits of a time, and how long after that it counts as lately heavy. */
	__u16 seen_at, heavy_for;
	__u32 taken;
};

struct host {
	struct load load;
	/* The typical load of its connections. */
	__u64 typical;
};

/* How an address becomes a host: by shifts of its high word, for IPv4 and IPv6, and of its low. */
struct host_key {
	__u8 by_dst;
	__u8 high_shift[2];
	__u8 low_shift;
};
