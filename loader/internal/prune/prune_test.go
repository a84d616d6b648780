package prune

import (
	"fmt"
	"testing"

	"github.com/cilium/ebpf/asm"
)

func jumpIf(op asm.JumpOp, offset int16) asm.Instruction {
	return asm.Instruction{OpCode: op.Op(asm.ImmSource), Offset: offset}
}

func TestBuildDropsDeadCodeAndStraightensTheLikelyPath(t *testing.T) {
	wide := asm.LoadImm(asm.R0, 1<<40, asm.DWord)
	p := New(asm.Instructions{
		asm.Mov.Imm(asm.R0, 0).WithSymbol("main"),
		jumpIf(asm.JGT, 5),
		wide, // the mark
		asm.Call.Label("rare"),
		asm.Return(),
		asm.Return(),
		jumpIf(asm.Ja, 3), // decided against
		wide,
		asm.Return(),
		asm.Call.Label("unused"),
		asm.Return(),
		asm.Return().WithSymbol("unused"),
		asm.Return().WithSymbol("rare"),
	})
	p.MarkUnlikely(2)
	p.Remove(6)
	got, err := p.Build()
	want := asm.Instructions{
		asm.Mov.Imm(asm.R0, 0).WithSymbol("main"),
		jumpIf(asm.JLE, 3),
		wide,
		asm.Return(),
		asm.Call.Label("rare"),
		asm.Return(),
		asm.Return().WithSymbol("rare"),
	}
	if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got (error %v)\n%v\nwant\n%v", err, got, want)
	}
}
