/* SPDX-License-Identifier: MIT */
/* Finds a flow's place, whatever the level and the state of its sets, and keeps it in the visit.
 * A global function can be handed no pointer into the heap, so each opens the place again. */
#pragma once

#include "meter/flows.h"

enum {
	HOLDS_FLOW = 1 << WAYS,
	UNREADABLE
};

#define KEY_IN(visit) ((struct key){ (visit)->first_word, (visit)->other_words, (visit)->family })

static __always_inline struct slot_size slot_size_in(const struct rule *r, const struct visit *v)
{
	if (uses(USES_KEYS) && r->key_words && !(v->request & USE_SHARED_SET))
		return slot_size_of(r);
	return SHARED_SLOT;
}

static __always_inline __u32 stopped_by(struct visit *v, enum obstacle obstacle)
{
	v->obstacle = obstacle;
	return UNREADABLE;
}

/* Makes a set the visit's place, and moves the packet's time up to the set's. Returns HOLDS_FLOW
 * with that way noted, or UNREADABLE, or else a bit for each free slot. */
__noinline __u32 search_set(const struct rule *r, struct packet *p, __u32 address)
{
	struct view view;

	if (!r || !p || !begin_reading(&view, address))
		return UNREADABLE;
	struct visit *v = &p->visit;
	struct slot_size s = slot_size_in(r, v);

	v->at = address;
	v->at_version = view.version;
	if (is_held(&view) && !(v->request & READ_IF_HELD))
		return stopped_by(v, SET_IS_HELD);
	if (unlikely(edit_of(view.set) != r->edit))
		return stopped_by(v, SET_IS_OUTDATED);
	if (unlikely(view.set->edit & SET_OWES) && !(v->request & MIND_IOUS))
		return stopped_by(v, SET_HAS_IOUS);
	v->reading.now = larger(v->reading.now, view.set->clock);
#pragma nounroll
	for (__u64 way = 0; way < WAYS; way++) {
		if (!s.key_words ||
		    holds_key(slot_at(view.set, s, way), &view.set->tag[way], s, &KEY_IN(v))) {
			v->way = way;
			return HOLDS_FLOW;
		}
	}
	return free_ways(view.set, s, v->reading.now);
}

static __always_inline bool still_stands(__u32 address, __u32 version)
{
	struct view view = { heap_at(address), address, version };

	return view.set && unchanged(&view);
}

static __always_inline bool claim_in(struct visit *v, __u32 address, __u32 version, __u32 free)
{
	v->at = address;
	v->at_version = version;
	v->way = first_way(free);
	return v->claims = true;
}

static __always_inline bool reopen_place(const struct rule *r, const struct visit *v,
					 struct place *at)
{
	*at = (struct place){ .home = { heap_at(v->home), v->home, v->home_version },
			      .at = { heap_at(v->at), v->at, v->at_version },
			      .now = v->reading.now,
			      .claims = v->claims };
	return at->home.set && at->at.set && take_way(at, slot_size_in(r, v), v->way % WAYS);
}

__noinline __s32 cut_visit_key(const struct rule *r, struct packet *p)
{
	struct key k;

	if (!r || !p || !cut_key(p, r, slot_size_of(r), p->visit.other_words, &k))
		return false;
	p->visit.first_word = k.first;
	p->visit.family = k.family;
	p->visit.hash = hash_of(&k, slot_size_of(r));
	return true;
}

/* A new flow goes to its home set if that has room, and else to the emptier of its spill sets. */
static __always_inline bool search_spill(const struct rule *r, struct packet *p, __u32 free_at_home)
{
	struct visit *v = &p->visit;
	const __u8 *second = heap_at(spill_of(r, slot_size_of(r), v->hash, 1));

	if (second)
		prefetch(second);
	__u32 free_left = search_set(r, p, spill_of(r, slot_size_of(r), v->hash, 0));

	if (free_left >= HOLDS_FLOW)
		return free_left == HOLDS_FLOW;
	__u32 left = v->at, left_version = v->at_version;
	__u32 free_right = search_set(r, p, spill_of(r, slot_size_of(r), v->hash, 1));

	if (free_right >= HOLDS_FLOW)
		return free_right == HOLDS_FLOW;
	/* The flow's slot may have just changed hands, at a later time than this packet's. */
	if (!still_stands(left, left_version) || !still_stands(v->at, v->at_version))
		return false;
	if (free_at_home)
		return claim_in(v, v->home, v->home_version, free_at_home);
	if (count_ways(free_right) > count_ways(free_left))
		return claim_in(v, v->at, v->at_version, free_right);
	if (free_left)
		return claim_in(v, left, left_version, free_left);
	if (still_stands(v->home, v->home_version))
		v->obstacle = NO_ROOM;
	return false;
}

/* Where it returns false, the visit's obstacle tells why, and its place at which set. */
__noinline __s32 find_place(const struct rule *r, struct packet *p)
{
	if (!r || !p)
		return false;
	struct visit *v = &p->visit;
	struct slot_size s = slot_size_in(r, v);

	v->obstacle = SET_HAS_CHANGED;
	v->claims = false;
	v->reading.now = p->now;
	v->hash = v->family = 0;
	if (s.key_words && !cut_visit_key(r, p))
		return false;
	v->home = s.key_words ? home_of(r, s, v->hash) : r->sets;
	__u32 free = search_set(r, p, v->home);

	v->home_version = v->at_version;
	if (free >= HOLDS_FLOW)
		return free == HOLDS_FLOW;
	const struct set *home = heap_at(v->home);

	if (likely(home && free && v->reading.now >= home->spill_until))
		return claim_in(v, v->home, v->home_version, free);
	return search_spill(r, p, free);
}
