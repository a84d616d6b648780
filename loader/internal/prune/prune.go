// Package prune rebuilds a BPF program once some of its branches are decided.
//
// The verifier would remove dead code too, but leaves the tests and the jumps
// over it. And clang cannot reorder BPF code, so the usual path would jump over
// every unusual one.
package prune

import (
	"errors"
	"math"
	"slices"

	"github.com/cilium/ebpf/asm"
)

// Program is a program whose instructions can be taken out.
type Program struct {
	// Instructions may be changed in place, apart from where they jump to.
	Instructions asm.Instructions
	steps        []step
}

type step struct {
	// target is the index that a jump leads to.
	target             int
	isGone, isUnlikely bool
}

// New takes over a program as it comes from an ELF file.
func New(instructions asm.Instructions) *Program {
	p := &Program{instructions, make([]step, len(instructions))}
	var indexAt []int
	for i, ins := range instructions {
		if indexAt = append(indexAt, i); ins.OpCode.IsDWordLoad() {
			indexAt = append(indexAt, i)
		}
	}
	for slot, i := range indexAt {
		if isJump(&instructions[i]) {
			p.steps[i].target = indexAt[slot+1+int(instructions[i].Offset)]
		}
	}
	return p
}

func isJump(ins *asm.Instruction) bool {
	op := ins.OpCode.JumpOp()
	return op != asm.InvalidJumpOp && op != asm.Call && op != asm.Exit
}

// Remove takes an instruction out.
func (p *Program) Remove(i int) { p.steps[i].isGone = true }

// MarkUnlikely takes an instruction out, and has the path through it laid out of the way.
func (p *Program) MarkUnlikely(i int) { p.steps[i] = step{isGone: true, isUnlikely: true} }

// edge leads to an instruction that does something.
type edge struct {
	to         int
	isUnlikely bool
}

// follow skips what does nothing, and looks for a mark before the next branch.
func (p *Program) follow(i int) edge {
	e := edge{to: p.skip(i)}
	for !e.isUnlikely {
		switch op := p.Instructions[i].OpCode.JumpOp(); {
		case p.steps[i].isGone || op == asm.InvalidJumpOp || op == asm.Call:
			e.isUnlikely = p.steps[i].isUnlikely
			i++
		case op == asm.Ja:
			i = p.steps[i].target
		default:
			return e
		}
	}
	return e
}

func (p *Program) skip(i int) int {
	for {
		switch {
		case p.steps[i].isGone:
			i++
		case p.Instructions[i].OpCode.JumpOp() == asm.Ja:
			i = p.steps[i].target
		default:
			return i
		}
	}
}

// Build returns the functions and instructions that can still be reached, with
// each likely path in a straight line.
func (p *Program) Build() (asm.Instructions, error) {
	starts := map[string]int{}
	for i := range p.Instructions {
		if name := p.Instructions[i].Symbol(); name != "" {
			starts[name] = i
		}
	}
	l := layout{Program: p, slotOf: make([]int, len(p.steps))}
	functions := []int{0}
	for next := 0; next < len(functions); next++ {
		first := len(l.out)
		l.addFunction(functions[next])
		for _, ins := range l.out[first:] {
			if ins.IsFunctionReference() && !slices.Contains(functions, starts[ins.Reference()]) {
				functions = append(functions, starts[ins.Reference()])
			}
		}
	}
	for _, j := range l.jumps {
		offset := l.slotOf[j.to] - j.slot - 1
		if offset < math.MinInt16 || offset > math.MaxInt16 {
			return nil, errors.New("a function of the program is too long for its jumps")
		}
		l.out[j.index].Offset = int16(offset)
	}
	return l.out, nil
}

// layout is a program being written out.
type layout struct {
	*Program
	out   asm.Instructions
	slots int
	// slotOf is where each instruction has gone, counted from 1.
	slotOf []int
	jumps  []jump
	// The paths that have branched off, and are still to be written.
	likely, unlikely []int
}

type jump struct{ index, slot, to int }

var goOn = asm.Instruction{OpCode: asm.Ja.Op(asm.ImmSource)}

func (l *layout) addFunction(start int) {
	// It carries the function's name and type, and the kernel takes it out.
	if l.skip(start) != start {
		l.add(goOn.WithMetadata(l.Instructions[start].Metadata))
	}
	l.likely = append(l.likely, l.skip(start))
	for len(l.likely)+len(l.unlikely) > 0 {
		queue := &l.likely
		if len(*queue) == 0 {
			queue = &l.unlikely
		}
		i := (*queue)[0]
		if *queue = (*queue)[1:]; l.slotOf[i] == 0 {
			l.addPath(i)
		}
	}
}

func (l *layout) add(ins asm.Instruction) {
	l.out = append(l.out, ins)
	l.slots += int(ins.Size() / asm.InstructionSize)
}

func (l *layout) addJump(ins asm.Instruction, to int) {
	l.jumps = append(l.jumps, jump{len(l.out), l.slots + 1, to})
	l.add(ins)
}

var opposite = map[asm.JumpOp]asm.JumpOp{
	asm.JEq: asm.JNE, asm.JGT: asm.JLE, asm.JGE: asm.JLT, asm.JSGT: asm.JSLE, asm.JSGE: asm.JSLT,
	asm.JNE: asm.JEq, asm.JLE: asm.JGT, asm.JLT: asm.JGE, asm.JSLE: asm.JSGT, asm.JSLT: asm.JSGE,
}

// addPath writes instructions until it comes to an exit, or to one that is already written.
func (l *layout) addPath(i int) {
	for l.slotOf[i] == 0 {
		l.slotOf[i] = l.slots + 1
		ins := l.Instructions[i]
		if ins.OpCode.JumpOp() == asm.Exit {
			l.add(ins)
			return
		}
		if isJump(&ins) {
			i = l.addBranch(ins, l.follow(i+1), l.follow(l.steps[i].target)).to
		} else {
			l.add(ins)
			i = l.skip(i + 1)
		}
	}
	l.addJump(goOn, i)
}

// addBranch returns the way that is to follow without a jump.
func (l *layout) addBranch(ins asm.Instruction, ahead, aside edge) edge {
	op, canTurn := opposite[ins.OpCode.JumpOp()]
	if canTurn && !aside.isUnlikely && l.slotOf[aside.to] == 0 && (ahead.isUnlikely || l.slotOf[ahead.to] != 0) {
		ins.OpCode, ahead, aside = ins.OpCode.SetJumpOp(op), aside, ahead
	}
	l.addJump(ins, aside.to)
	if aside.isUnlikely {
		l.unlikely = append(l.unlikely, aside.to)
	} else {
		l.likely = append(l.likely, aside.to)
	}
	return ahead
}
