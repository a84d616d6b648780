/* SPDX-License-Identifier: MIT */
/* Meters a packet at one level, with any meter and wherever its flow's slot is. */
#pragma once

#include "cpus/lease.h"
#include "meter/ban.h"
#include "shape/shape.h"

static __always_inline __u32 meter_at_place(const struct rule *level, struct packet *p,
					    __u32 request)
{
	if (can_wait(p))
		return shape_visit(level, p, request);
	price(level, p, &p->visit.reading);
	if (bans(level, &p->visit))
		return charge_or_ban(level, p);
	if (has_leases(level))
		return charge_with_lease(level, p);
	return settle_visit(level, p, judge_visit(level, p));
}

static __always_inline __u32 meter_anywhere(const struct rule *level, struct packet *p,
					    __u32 request)
{
	p->visit.request = request;
	return likely(find_place(level, p)) ? meter_at_place(level, p, request) : UNDECIDED;
}
