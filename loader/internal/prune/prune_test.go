package prune

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/cilium/ebpf/asm"
)

func jumpIf(op asm.JumpOp, offset int16) asm.Instruction {
	return asm.Instruction{OpCode: op.Op(asm.ImmSource), Offset: offset}
}

func TestBuildDropsDeadCodeAndTheJumpsOverIt(t *testing.T) {
	wide := asm.LoadImm(asm.R0, 1<<40, asm.DWord)
	p := New(asm.Instructions{
		asm.Mov.Imm(asm.R0, 0).WithSymbol("main"),
		jumpIf(asm.JGT, 7),
		wide, // decided, so that the jump is taken
		jumpIf(asm.Ja, 2),
		asm.Call.Label("unused"),
		asm.Return(),
		asm.Call.Label("used"),
		asm.Return(),
		wide,
		jumpIf(asm.Ja, -5),
		asm.Return().WithSymbol("unused"),
		asm.Return().WithSymbol("used"),
	})
	p.Remove(2)
	var got, want bytes.Buffer
	err := errors.Join(p.Build().Marshal(&got, binary.LittleEndian), asm.Instructions{
		asm.Mov.Imm(asm.R0, 0),
		jumpIf(asm.JGT, 2),
		asm.Call.Label("used"),
		asm.Return(),
		wide,
		jumpIf(asm.Ja, -5),
		asm.Return().WithSymbol("used"),
	}.Marshal(&want, binary.LittleEndian))
	if err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("got (error %v)\n%x\nwant\n%x", err, &got, &want)
	}
}
