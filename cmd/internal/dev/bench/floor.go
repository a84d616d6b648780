package main

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel floor bpf/floor.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu

import "cmp"

// floor is the memory that a workload cannot do without.
type floor struct {
	// tables are the bytes of each table that a packet reads, when it has read the one before.
	tables []uint32
	// locks is one for each level that is charged without a lease, and one more for a flow that has spilled.
	locks uint32
}

const cacheLine = 64

// Every packet reads the classifier's first entry, a node and its cell, and then its rule.
func floorAfterRule(locks uint32, tables ...uint32) *floor {
	return &floor{append([]uint32{cacheLine, cacheLine, cacheLine, cacheLine}, tables...), locks}
}

// floorAmong is for rules that each match one address: a cell, a node that tests the address, and the rule's state.
func floorAmong(rules, locks uint32) *floor {
	return &floor{[]uint32{cacheLine, cacheLine, rules * 8, rules * 32, rules * 6 * cacheLine}, locks}
}

func (f *floor) load() (*floorObjects, error) {
	spec, err := loadFloor()
	if err != nil {
		return nil, err
	}
	var lines [8]uint32
	for i, bytes := range f.tables {
		lines[i] = bytes / cacheLine
		spec.Maps[floorMapLines].MaxEntries += lines[i]
	}
	objects := &floorObjects{}
	return objects, cmp.Or(spec.Variables[floorVarTableLines].Set(lines), spec.Variables[floorVarLocks].Set(f.locks), spec.LoadAndAssign(objects, nil))
}
