/* SPDX-License-Identifier: MIT */
/* A sender's usage: the tokens that it has passed, fading by half in each half-life.
 *
 * It is handled as a height, which is its logarithm above the least usage that counts. A height
 * sinks by an octave in a half-life, so a cell stores it as a time on a clock that runs at that
 * pace, and fading takes no write. */
#pragma once

#include "fair/drain.h"
#include "fair/octave.h"

enum {
	/* A cell that seems higher is so old that the clock has come round. */
	HEIGHT_MOST = HEIGHT_OF_RATE + 8 * OCTAVE
};

/* The height of a share. It starts to fall gently, so that one packet more in the drain does not
 * outweigh an address's leeway. The steep end serves shares of less than a packet, where an octave
 * adds only a half-life of waiting. */
static __always_inline __u64 share_at(__u64 along)
{
	const __u64 gentle = 2 * OCTAVE, steep = HEIGHT_OF_RATE - gentle;
	__u64 cube = along * along * along / DRAIN_EMPTY;

	return HEIGHT_OF_RATE - (gentle * along + steep * cube / DRAIN_EMPTY) / DRAIN_EMPTY;
}

static __always_inline __u64 height_in(__u32 cell, __u32 clock)
{
	__u32 height = cell - clock;

	return height & mask_if_below(0, cell) & mask_if_below(height, HEIGHT_MOST + 1);
}

/* The height of two usages together. Random dice round it, so that small packets add up, and so
 * that a heavy sender's cell is seldom written. */
static __always_inline __u64 heights_added(__u64 a, __u64 b, __u16 dice)
{
	enum {
		DICE_BITS = 16,
		ONE = (OCTAVE_BITS + DICE_BITS) * OCTAVE
	};
	__u64 high = at_least(a, b), gap = 2 * high - a - b;
	__u64 ratio = power_of_two(above(ONE, gap));
	/* log(1 + ratio), with the curve of sag(). */
	__u64 rise = ratio + (ratio * (OCTAVE - (ratio >> DICE_BITS)) * 11 >> (OCTAVE_BITS + 5));

	return at_most(high + ((rise + dice) >> DICE_BITS), HEIGHT_MOST);
}
