/* SPDX-License-Identifier: MIT */
/* Flow keys: how one is cut from a packet, hashed, compared and stored. */
#pragma once

#include "packet/packet.h"
#include "layout/rules.h"
#include "cpus/set.h"

/* The words after the first lie elsewhere, so that a 5-tuple can stay where the parser put it. */
struct key {
	__u64 first;
	const __u64 *rest;
	__u32 family;
};

static __always_inline __u64 transport_word(const struct packet *p)
{
	return p->field[FIELD_SPORT] | p->field[FIELD_DPORT] << 16 |
	       (p->field[FIELD_KIND] & KIND_PROTO_MASK) << 32 |
	       (p->field[FIELD_VLAN] & VLAN_ID_MASK) << 48;
}

static __always_inline bool cut_word(const struct packet *p, const struct key_word *how,
				     __u64 *word)
{
	__u64 field = how->field;

	if (unlikely(field >= FIELD_COUNT))
		return false;
	*word = p->field[field] & how->mask[p->family / FAMILY_IPV6 % 2];
	return true;
}

/* rest is the room for the words after the first. */
static __always_inline bool cut_key(const struct packet *p, const struct rule *r,
				    struct slot_size s, __u64 *rest, struct key *k)
{
	k->rest = rest;
	k->family = p->family | r->least_family;
	barrier_var(k->family);
	if (!cut_word(p, &r->first_word, &k->first))
		return false;
	if (s.key_words < 2)
		return true;
	__u64 offset = r->other_words;

	if (unlikely(!in_table(&offset)))
		return false;
	const struct key_word *how = table_at(offset);

#pragma unroll
	for (__u64 i = 1; i < MAX_KEY_WORDS; i++)
		if (i < s.key_words && !cut_word(p, &how[i - 1], &rest[i - 1]))
			return false;
	return true;
}

static __always_inline __u64 mix(__u64 hash)
{
	return (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
}

#define pair_product(word, i)                                                                      \
	(((__u32)(word) + setting(hash_seed[i][0])) * (((word) >> 32) + setting(hash_seed[i][1])))

/* Multiply-shift and pair-multiply-shift are universal: without the seed, no sender can aim keys
 * at one set. The mix breaks up the patterns that they make of keys that count upwards. */
static __always_inline __u64 hash_of(const struct key *k, struct slot_size s)
{
	if (s.key_words < 2)
		return mix(k->first * setting(hash_seed[0][0]));
	__u64 sum = pair_product(k->first, 0) + pair_product(k->rest[0], 1);

	if (s.key_words > 2)
		sum += pair_product(k->rest[1], 2);
	if (s.key_words > 3)
		sum += pair_product(k->rest[2], 3);
	if (s.key_words > 4)
		sum += pair_product(k->rest[3], 4);
	return mix(sum);
}

static __always_inline bool holds_key(struct bucket *slot, const __u16 *tag, struct slot_size s,
				      const struct key *k)
{
	const __u64 *stored = key_in(slot, s);

	if (stored[0] != k->first)
		return false;
	__u64 differs = (*tag & TAG_FAMILY_MASK) ^ k->family;

#pragma unroll
	for (__u64 i = 1; i < MAX_KEY_WORDS; i++)
		if (i < s.key_words)
			differs |= stored[i] ^ k->rest[i - 1];
	return likely(!differs);
}

/* A free slot's buckets are full, so they need no reset. */
static __always_inline void store_key(struct bucket *slot, __u16 *tag, struct slot_size s,
				      const struct key *k)
{
	__u64 *stored = key_in(slot, s);

	*tag = k->family;
	stored[0] = k->first;
#pragma unroll
	for (__u64 i = 1; i < MAX_KEY_WORDS; i++)
		if (i < s.key_words)
			stored[i] = k->rest[i - 1];
}
