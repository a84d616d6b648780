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

func wantBuilt(t *testing.T, p *Program, instructions ...asm.Instruction) {
	t.Helper()
	var got, want bytes.Buffer
	err := errors.Join(p.Build().Marshal(&got, binary.LittleEndian), asm.Instructions(instructions).Marshal(&want, binary.LittleEndian))
	if err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("got (error %v)\n%x\nwant\n%x", err, &got, &want)
	}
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
	wantBuilt(t, p,
		asm.Mov.Imm(asm.R0, 0),
		jumpIf(asm.JGT, 2),
		asm.Call.Label("used"),
		asm.Return(),
		wide,
		jumpIf(asm.Ja, -5),
		asm.Return().WithSymbol("used"),
	)
}

func TestBuildMovesAnUnlikelyPathOutOfTheWay(t *testing.T) {
	rare, usual := asm.Mov.Imm(asm.R0, 1), asm.Mov.Imm(asm.R0, 2)
	p := New(asm.Instructions{
		jumpIf(asm.JGT, 3).WithSymbol("main"),
		rare,
		asm.Mov.Imm(asm.R0, 0), // the mark
		jumpIf(asm.Ja, 1),
		usual,
		asm.Return(),
	})
	p.MarkUnlikely(2)
	wantBuilt(t, p, jumpIf(asm.JLE, 2), usual, asm.Return(), rare, jumpIf(asm.Ja, -3))
}
