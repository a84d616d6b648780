// SPDX-License-Identifier: MIT
/* Brings the sets of one rule up to its latest edit, a set in each run.
 *
 * A rule remembers only the limits before that edit, so the loader runs this before it makes
 * another. It cannot convert a set itself: if it were killed, the set would stay locked. */

#include "meter/edit.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("socket")
__s32 policer(__unused struct __sk_buff *frame)
{
	struct sweep *sweep = (void *)address_of(PLACEHOLDER_SCRATCH);
	const struct rule *r = &sweep->rule;
	__u64 number = sweep->next_set++;

	if (number == 0)
		catch_up(r, r->sets);
	else if (number <= r->home_sets + r->spill_sets)
		catch_up(r, r->sets + SHARED_SET_UNITS + (number - 1) * set_units(slot_size_of(r)));
	return 0;
}
