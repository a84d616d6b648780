/* SPDX-License-Identifier: MIT */
/* A set of slots, and the protocol by which CPUs share it.
 *
 * A CPU notes the version, reads the set and decides. To refuse, it checks that the version still
 * stands and writes nothing. To charge, it swaps the version it noted for an odd one, so the swap
 * both proves its reading and shuts out other writers. set.pml checks every interleaving. */
#pragma once

#include "layout/heap.h"

enum {
	TAG_FAMILY_MASK = (1 << TAG_FAMILY_BITS) - 1,
	TAG_REFUSAL = 1 << TAG_FAMILY_BITS
};

/* The size of a rule's slots. The routes pass constants. */
struct slot_size {
	__u64 buckets;
	__u64 key_words;
};

#define SHARED_SLOT ((struct slot_size){ BUCKET_COUNT, 0 })

/* A set, and the version at which it is being read. */
struct view {
	struct set *set;
	__u32 address;
	__u32 version;
};

/* The masks change nothing, but show the verifier that a set ends within its page's tail. */
static __always_inline struct slot_size slot_size_of(const struct rule *r)
{
	return (struct slot_size){ r->slot_buckets & 3, r->key_words & 7 };
}

/* x86 keeps loads in order, and stores. Elsewhere, an exchange is the fence that BPF offers. */
static __always_inline void fence(void)
{
	asm volatile("" ::: "memory");
	if (uses(USES_FENCES)) {
		__u64 scratch = 0;

		asm volatile("" ::"r"(&scratch) : "memory");
		__sync_lock_test_and_set(&scratch, 0);
		asm volatile("" ::"r"(&scratch) : "memory");
	}
}

static __always_inline __u32 version_of(const struct set *set)
{
	return *(const volatile __u32 *)&set->version;
}

static __always_inline bool begin_reading(struct view *v, __u32 address)
{
	v->address = address;
	v->set = heap_at(address);
	if (unlikely(!v->set))
		return false;
	v->version = version_of(v->set);
	fence();
	return true;
}

/* Whether another CPU was writing the set when the reading began. */
static __always_inline bool is_held(const struct view *v)
{
	return unlikely(v->version & 1);
}

static __always_inline __u32 edit_of(const struct set *set)
{
	return set->edit & ~SET_OWES;
}

static __always_inline bool unchanged(const struct view *v)
{
	fence();
	return likely(version_of(v->set) == v->version);
}

static __always_inline bool lock(const struct view *v)
{
	__u32 found = __sync_val_compare_and_swap(&v->set->version, v->version, v->version + 1);

	/* Else the compiler makes a flag of the comparison first, and then tests the flag. */
	barrier_var(found);
	return likely(found == v->version);
}

static __always_inline void unlock(const struct view *v)
{
	fence();
	*(volatile __u32 *)&v->set->version = v->version + 2;
}

static __always_inline __u64 slot_bytes(struct slot_size s)
{
	return s.buckets * sizeof(struct bucket) + s.key_words * sizeof(__u64);
}

static __always_inline __u32 set_units(struct slot_size s)
{
	return (sizeof(struct set) + WAYS * slot_bytes(s)) / UNIT_BYTES;
}

static __always_inline struct bucket *slot_at(struct set *set, struct slot_size s, __u64 way)
{
	__u64 bytes = slot_bytes(s);

	if (__builtin_constant_p(bytes))
		return (struct bucket *)((__u8 *)(set + 1) + way * bytes);
	/* Else the compiler keeps each slot's offset on the stack, which has no room for them. */
	barrier_var(bytes);
	/* The cast changes nothing, but older verifiers know no bound for a product of variables.
	 */
	__u8 rest = way * (bytes - sizeof(struct bucket));

	return (struct bucket *)((__u8 *)(set + 1) + rest) + way;
}

static __always_inline __u64 *key_in(struct bucket *slot, struct slot_size s)
{
	return (__u64 *)(slot + s.buckets);
}

/* From this time on the slot is free, since a full bucket needs no entry. */
static __always_inline __u64 slot_full_at(const struct bucket *slot, struct slot_size s)
{
	__u64 latest = slot[0].full_at;

	if (s.buckets > 1 && slot[1].full_at > latest)
		latest = slot[1].full_at;
	if (s.buckets > 2 && slot[2].full_at > latest)
		latest = slot[2].full_at;
	return latest;
}

/* A tag counts refusals as a small float, and a step that stands for 2^e of them is taken with
 * probability 2^-e. So the first ones are exact, and a flood all but stops writing. */
static __always_inline bool samples_refusal(__u16 tag, __u64 now)
{
	__u64 exponent = tag >> (TAG_FAMILY_BITS + REFUSAL_MANTISSA_BITS);
	__u64 dice = now * 0x9e3779b97f4a7c15 >> 32;

	return unlikely((dice << exponent) >> 32 == 0) && tag < 0x10000 - TAG_REFUSAL;
}
