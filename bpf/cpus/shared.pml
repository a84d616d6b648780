/* SPDX-License-Identifier: MIT */
/* A model of walk.h, lease.h and holder.h, for spin to check in every interleaving.
 *
 * Two CPUs send packets of one rule under one group. Each bucket gains a token a tick. A CPU can be
 * paused between any two steps, and any charge may come with a lease. At some point other CPUs take
 * whatever the group has. No interval may then have passed more than burst + time. set.pml covers
 * the order of loads and stores, which is taken as given here.
 *
 * Each WITHOUT_ macro removes one safeguard, and then spin must find a fault. */

#define PACKETS 2
#define TICKS 6
#define BURST 7
#define LEASE 1
#define LEAST_TERM 3
#define LARGEST_CHARGE (1 + LEASE + LEAST_TERM)
#define RULE_BURST 3

#define later(a, b) (a > b -> a : b)
#define debt_at(full, time) (later(full, time) - time)

byte time;
/* The group's shared set, and its one IOU. */
byte version, clock, full_at, iou;
bool owes;
byte rule_full_at;

/* The packets that have passed at each time. The program has no such record. */
byte passed[TICKS];
byte finished;

/* The times are the start, the last tick of a lease, and one at which its charge has refilled. */
#define tick if :: time == 0 -> time = LEAST_TERM - 1 :: time = TICKS - 1 :: skip fi

inline lock() {
	atomic { locked = version == seen; version = version + locked }
}

/* Leaves passes true or false, and takes tokens only if pays is. */
inline visit_group(pays) {
	passes = false;
	at = now;
	do
#ifdef WITHOUT_EXPIRY
	:: leased > 0 ->
#else
	:: leased > 0 && now < expires ->
#endif
		atomic { leased = leased - pays; passes = true };
		break
	:: else ->
		atomic { seen = version; at = later(now, clock) };
		owed = (owes || seen % 2 == 1 -> iou : 0);
		debt = debt_at(full_at, at);
		if
		:: seen % 2 == 1 ->
#ifdef WITHOUT_ROOM_FOR_HOLDER
			passes = debt + owed + 1 <= BURST && version == seen;
#else
			passes = debt + owed + 1 + LARGEST_CHARGE <= BURST && version == seen;
#endif
			if
			:: passes && pays ->
				atomic { passes = iou == owed; iou = iou + passes };
#ifndef WITHOUT_FLAG
				owes = owes || passes;
#endif
#ifndef WITHOUT_BORROW_CHECK
				passes = passes && version == seen
#endif
			:: else
			fi;
			/* Trying again is the same as another packet. */
			break
		:: seen % 2 == 0 && owed > 0 ->
#ifndef WITHOUT_FRESH_CLOCK
			atomic { at = time; debt = debt_at(full_at, at) };
#endif
			lock();
			if
			:: !locked -> break
			:: else
			fi;
			atomic { full_at = at + debt + owed; clock = at };
			iou = iou - owed;
			owes = false;
			owes = owes || iou > 0;
			version = seen + 2
		:: else ->
#ifdef WITHOUT_SECOND_CHECK
			passes = debt + 1 <= BURST || pays;
#else
			passes = debt + 1 <= BURST;
#endif
			if
			:: !passes || !pays -> passes = passes && version == seen; break
			:: else
			fi;
			lock();
			if
			:: !locked -> passes = false; break
			:: else
			fi;
			atomic {
				leased = 0;
				if
				:: later(debt, LEAST_TERM) + 1 + LEASE <= BURST ->
					leased = LEASE;
					expires = at + later(debt, LEAST_TERM);
#ifndef WITHOUT_TERM
					debt = later(debt, LEAST_TERM)
#endif
				:: skip
				fi;
				full_at = at + debt + 1 + leased;
				clock = at
			};
			version = seen + 2;
			break
		fi
	od
}

proctype cpu() {
	byte sent, now, at, seen, debt, owed, leased, expires;
	bool locked, passes;

	do
	:: sent < PACKETS ->
		atomic { tick; now = time };
		visit_group(false);
		atomic {
			passes = passes && debt_at(rule_full_at, now) < RULE_BURST;
			rule_full_at = (passes -> later(rule_full_at, now) + 1 : rule_full_at);
			seen = 0; debt = 0; owed = 0; at = 0; locked = false
		};
		if
		:: passes -> visit_group(true)
		:: else
		fi;
		atomic {
			passed[at] = passed[at] + passes;
			sent++;
			now = 0; at = 0; seen = 0; debt = 0; owed = 0; locked = false; passes = false
		}
	:: else -> break
	od;
	finished++
}

init {
	byte first, last, sum;

	atomic {
		if :: skip :: full_at = BURST - 1 fi;
		passed[0] = full_at;
		run cpu();
		run cpu()
	};
	atomic {
		version % 2 == 0;
		tick;
		if
		:: owes -> sum = iou; iou = 0; owes = false
		:: else
		fi;
		sum = sum + debt_at(full_at, time);
		passed[time] = passed[time] + debt_at(BURST, sum);
		full_at = time + later(BURST, sum);
		clock = time;
		version = version + 2;
		sum = 0
	};
	atomic {
		finished == 2;
		for (first : 0 .. TICKS - 1) {
			sum = 0;
			for (last : first .. TICKS - 1) {
				sum = sum + passed[last];
				assert(sum <= BURST + last - first)
			}
		}
	}
}
