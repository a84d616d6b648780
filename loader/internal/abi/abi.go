// Package abi is what Go shares with the BPF programs: their compiled objects,
// the structs of bpf/layout/, whose names start with C, and earlier layouts.
package abi

import (
	"crypto/sha256"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
)

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -type constant -type feature -type placeholder -type field -type list_constant -type list_slot -type list_page -type list_length -type list_word -type list_family -type list_head -type list_index -type ban_target -type family -type bucket_index -type meter -type deed -type rule_flag -type route -type counter_index -type usage -type config -type key_word -type set -type bucket -type lease -type iou -type iou_row -type counters -type counter -type rule -type limit -type action -type sweep -type saved_flow -type restoring -type probe -type fair_constant -type shape_constant -type host -type drain -type scale -type family_head -type family_member -type fairness -type sender_word -type regular_set -type regulars_head -type tally -type column -type dump_request -type sample -output-stem types C ../../../bpf/layout/types.c -- -I../../../bpf -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types xdp ../../../bpf/xdp.c -- -I../../../bpf -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types tc ../../../bpf/tc.c -- -I../../../bpf -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types sweep ../../../bpf/sweep.c -- -I../../../bpf -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types restore ../../../bpf/restore.c -- -I../../../bpf -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu

// The heap's measures.
const (
	UnitBytes = uint32(CConstantUNIT_BYTES)
	PageUnits = uint32(CConstantPAGE_UNITS)
)

// The names of the program and its maps, by which later processes find them.
const (
	Program      = xdpProgPolicer
	HeapMap      = xdpMapPolicerHeap
	RulesMap     = xdpMapPolicerRules
	SamplesMap   = xdpMapPolicerSamples
	ScratchMap   = "policer_scratch"
	FirstPageMap = "policer_page"
	StampMap     = "policer_stamp"
)

// Object is the compiled program of one hook.
type Object struct {
	// Spec must be copied before it is changed.
	Spec func() (*ebpf.CollectionSpec, error)
	Sum  func() [sha256.Size]byte
}

// The objects.
var (
	XDP = newObject(loadXdp, _XdpBytes)
	TC  = newObject(loadTc, _TcBytes)
	// Sweep attaches to no hook. It brings idle buckets up to their rule's latest edit.
	Sweep = newObject(loadSweep, _SweepBytes)
	// Restore attaches to none either. It merges saved buckets into a rule's.
	Restore = newObject(loadRestore, _RestoreBytes)
)

func newObject(load func() (*ebpf.CollectionSpec, error), elf []byte) *Object {
	return &Object{sync.OnceValues(load), sync.OnceValue(func() [sha256.Size]byte { return sha256.Sum256(elf) })}
}

// SizeOf is the size of a struct that bpf2go has laid out as C does.
func SizeOf[T any]() int {
	var value T
	return int(unsafe.Sizeof(value))
}

// UnitsOf is SizeOf in heap units.
func UnitsOf[T any]() uint32 { return uint32(SizeOf[T]()) / UnitBytes }

// BytesOf returns the memory of a value.
func BytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), SizeOf[T]())
}

// Overlay returns the values that lie at the start of some memory.
func Overlay[T any](memory []byte, count int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory[:count*SizeOf[T]()]))), count)
}
