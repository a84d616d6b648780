/* SPDX-License-Identifier: MIT */
/* What the loader hands to restore.c. */
#pragma once

#include "layout/layout.h"

enum restore_constant {
	RESTORE_BATCH = 1024
};

struct saved_flow {
	__u64 key[MAX_KEY_WORDS];
	/* All zero where there is nothing to restore. */
	struct bucket bucket[BUCKET_COUNT];
	/* FAMILY_NONE stands for the shared set. */
	__u32 family;
	__u32 is_placed;
};

/* The scratch. The rule cuts word n of its key from field n, whole. */
struct restoring {
	__u64 zero;
	__u64 now, next, count;
	struct rule rule;
	__u8 packet[SCRATCH_BYTES];
	struct saved_flow flow[RESTORE_BATCH];
};
