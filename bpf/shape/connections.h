/* SPDX-License-Identifier: MIT */
/* Tells a queue's connections apart, and its hosts.
 *
 * A cell has the low bits of a connection's last departure, over its name. The connection's load
 * lies at the same place in a second table. Each set that a rule locks has a row of both, so the
 * lock covers them too. */
#pragma once

#include "layout/heap.h"
#include "packet/key.h"
#include "shape/load.h"
#include "shape/loan.h"

enum {
	NAME_BITS = 16,
	/* The name of a cell that stands for all the connections of its line that have none. */
	SEVERAL = 0,
	CELLS_IN_LINE = 8,
	LINE_UNITS = CELLS_IN_LINE * sizeof(__u64) / UNIT_BYTES,
	ROW_UNITS = CELLS_IN_ROW * sizeof(__u64) / UNIT_BYTES,
	HOSTS_IN_UNIT = UNIT_BYTES / sizeof(struct host),
};

struct cell_line {
	__u64 of[CELLS_IN_LINE];
};

struct load_line {
	struct load of[CELLS_IN_LINE];
};

/* It needs no seed: a connection that shares a cell only waits its turn. */
static __always_inline __u64 connection_of(const struct packet *p)
{
	__u64 kind = p->field[FIELD_KIND], transport = kind & KIND_PROTO_MASK;

	if (likely(!(kind & KIND_FIRST_FRAGMENT)))
		transport |= p->field[FIELD_SPORT] << 8 | p->field[FIELD_DPORT] << 24;
	__u64 from = mix(p->field[FIELD_SRC_HIGH]) + p->field[FIELD_SRC_LOW];
	__u64 to = mix(p->field[FIELD_DST_HIGH]) + p->field[FIELD_DST_LOW];

	return mix(mix(from) + 3 * mix(to) + 5 * mix(transport)) >> 32;
}

static __always_inline __u16 cell_name(__u32 connection)
{
	return connection | 1;
}

/* By how much a cell's departure comes before the latest that a packet could have now. */
static __always_inline __u64 age_of(__u64 cell, __u64 now)
{
	return (now + LONGEST_MAX_DELAY - (cell >> NAME_BITS)) << NAME_BITS >> NAME_BITS;
}

/* The cell's time can be the later, if it stands for several or a group's wait has shrunk. */
static __always_inline void note_departure(__u64 *cell, __u64 departure)
{
	if (likely(age_of(*cell, departure) >= LONGEST_MAX_DELAY))
		*cell = departure << NAME_BITS | (__u16)*cell;
}

static __always_inline __u64 first_cell(__u32 connection)
{
	return (connection >> NAME_BITS) % CELLS_IN_LINE;
}

/* For a connection that is not in its first cell. Returns the index of its own. A new one takes
 * that cell if its last owner is forgotten, and else the one that has been idle longest. */
__noinline __u32 find_cell(struct cell_line *cells, struct load_line *loads, __u32 connection,
			   __u64 now)
{
	__u64 name = cell_name(connection);

	if (!cells || !loads)
		return 0;
#pragma unroll
	for (__u64 i = 0; i < CELLS_IN_LINE; i++)
		if ((__u16)cells->of[i] == name)
			return i;
	__u64 oldest = 0, own_age = 2 * LONGEST_MAX_DELAY;

#pragma nounroll
	for (__u64 i = 0; i < CELLS_IN_LINE; i++) {
		__u64 age = age_of(cells->of[i], now);

		/* Its earlier packets may be among those. */
		if ((__u16)cells->of[i] == SEVERAL)
			own_age = at_most(own_age, age);
		oldest = at_least(oldest, age * CELLS_IN_LINE + i);
	}
	__u64 age = oldest / CELLS_IN_LINE, i = oldest % CELLS_IN_LINE;

	if (age_of(cells->of[first_cell(connection)], now) > LONGEST_MAX_DELAY + 4ULL * MEMORY)
		i = first_cell(connection);
	if (age < LONGEST_MAX_DELAY) {
		name = SEVERAL;
		own_age = at_most(own_age, age);
	} else {
		loads->of[i] = (struct load){};
	}
	cells->of[i] = (now + LONGEST_MAX_DELAY - own_age) << NAME_BITS | name;
	return i;
}

/* Neighbouring addresses never share a place. The hosts follow the one row of loads. */
static __always_inline struct host *host_of(const struct rule *r, const struct packet *p)
{
	const __u64 *address = &p->field[r->hosts.by_dst ? FIELD_DST_HIGH : FIELD_SRC_HIGH];
	__u64 network = 0,
	      host = address[0] >> r->hosts.high_shift[p->family / FAMILY_IPV6 % 2] % 64;

	if (p->family == FAMILY_IPV6 && r->hosts.low_shift < 64) {
		network = host;
		host = address[1] >> r->hosts.low_shift;
	}
	__u64 index = (host + (mix(mix(network) + host / HOSTS) >> 32)) % HOSTS;
	struct host *unit = heap_at(r->loads + ROW_UNITS + index / HOSTS_IN_UNIT);

	return likely(unit) ? unit + index % HOSTS_IN_UNIT : NULL;
}
