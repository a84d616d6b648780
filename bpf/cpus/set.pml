/* SPDX-License-Identifier: MIT */
/* A model of the protocol in set.h and flows.h, for spin to check in every interleaving.
 *
 * Keys 0 and 1 share a home set, key 2 has one that is full, and all spill into a third. A set has
 * one slot, and a bucket holds one token, which comes back after one tick. A packet may carry any
 * time, as one does that was held up after reading the clock.
 *
 * Memory is ordered as on arm64: between two fences, loads happen in any order, and so do stores.
 * Each WITHOUT_ macro removes one safeguard, and then spin must find a fault. */

#define PACKETS 2
#define KEYS 3
#define SPILL 2
#define home_of(key) (key / 2)

typedef Set {
	byte version;
	byte clock;
	byte spill_until;
	byte key = KEYS;
	byte full_at
}

Set set[3];

/* When each key's bucket is truly full again. The program has no such record. */
byte truth[KEYS];

#define access(n, statement) :: d_step { !(done & 1 << n) -> statement; done = done | 1 << n }
#define until_all(count) :: d_step { done == (1 << count) - 1 -> done = 0 }; break

inline read(address, copy) {
#ifndef WITHOUT_READ_FENCE
	d_step { copy.version = set[address].version; done = 1 }
#endif
	do
	access(0, copy.version = set[address].version)
	access(1, copy.clock = set[address].clock)
	access(2, copy.spill_until = set[address].spill_until)
	access(3, copy.key = set[address].key)
	access(4, copy.full_at = set[address].full_at)
	until_all(5)
	od;
	if
	:: copy.version % 2 == 1 -> goto finished
#ifndef WITHOUT_SET_CLOCK
	:: copy.version % 2 == 0 && copy.clock > now -> now = copy.clock
#endif
	:: else
	fi
}

inline confirm(address, copy) {
	if
	:: set[address].version != copy.version -> goto finished
	:: else
	fi
}

inline lock(address, copy) {
	d_step {
		locked = set[address].version == copy.version;
		set[address].version = set[address].version + locked
	}
}

inline write_and_unlock(address, copy) {
	do
	access(0, set[address].clock = now)
	access(1, set[address].key = copy.key)
	access(2, set[address].full_at = copy.full_at)
	access(3, set[address].spill_until = copy.spill_until)
#ifdef WITHOUT_WRITE_FENCE
	access(4, set[address].version = copy.version + 2)
	until_all(5)
	od
#else
	until_all(4)
	od;
	set[address].version = copy.version + 2
#endif
}

inline admit(copy) {
	d_step {
		assert(now >= truth[flow]);
		truth[flow] = now + 1;
		copy.key = flow;
		copy.full_at = now + 1
	}
}

inline forget(copy) {
	copy.version = 0; copy.clock = 0; copy.spill_until = 0; copy.key = KEYS; copy.full_at = 0
}

proctype cpu() {
	Set home, spill;
	byte sent, flow, now, done;
	bool locked;

next_packet:
	atomic { select(flow : 0 .. 2); select(now : 0 .. 1) }
	read(home_of(flow), home);
	if
	:: home.key == flow -> goto at_home
	:: home.key != flow && home.full_at <= now && home.spill_until <= now -> goto at_home
	:: else
	fi;

	read(SPILL, spill);
	if
	:: spill.key == flow -> goto spilled
	:: else
	fi;
#ifndef WITHOUT_SPILL_CHECK
	confirm(SPILL, spill);
#endif
	if
	:: home.full_at <= now -> goto at_home
	:: home.full_at > now && spill.full_at <= now -> goto spilled
	:: else -> goto finished
	fi;

at_home:
	if
	:: home.full_at > now -> confirm(home_of(flow), home); goto refuse
	:: else
	fi;
	lock(home_of(flow), home);
	if
	:: !locked -> goto finished
	:: else
	fi;
	admit(home);
	write_and_unlock(home_of(flow), home);
	goto finished;

spilled:
	if
	:: spill.full_at > now -> confirm(home_of(flow), home); confirm(SPILL, spill); goto refuse
	:: else
	fi;
	lock(home_of(flow), home);
	if
	:: !locked -> goto finished
	:: else
	fi;
	lock(SPILL, spill);
	if
	:: !locked -> set[home_of(flow)].version = home.version + 2; goto finished
	:: else
	fi;
	admit(spill);
	home.spill_until = now + 1;
	write_and_unlock(SPILL, spill);
	write_and_unlock(home_of(flow), home);
	goto finished;

refuse:
	assert(now < truth[flow]);

	/* A retry is the same as another packet of the flow. */
finished:
	skip;
	d_step { forget(home); forget(spill); flow = 0; now = 0; locked = false; sent++ }
	if
	:: sent < PACKETS -> goto next_packet
	:: else
	fi
}

init {
	atomic {
		set[home_of(2)].full_at = 2;
		/* Key 0 may have spilled earlier, from a slot that has since come free. */
		if
		:: set[SPILL].key = 0; set[SPILL].full_at = 1; set[0].spill_until = 1; truth[0] = 1
		:: skip
		fi;
		run cpu();
		run cpu()
	}
}
