// Package prune rebuilds a BPF program once some of its branches are decided.
//
// The verifier would remove dead code too, but leaves the tests and the jumps over it. And clang
// cannot reorder BPF code, so the usual path would jump over every unusual one. That costs a packet
// up to a fifth more time on some CPUs, and nothing on others.
package prune

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cilium/ebpf/asm"
)

// Program is a program whose instructions can be taken out.
type Program struct {
	// instructions may be changed in place, apart from where they jump to.
	instructions asm.Instructions
	// targets has the index that each jump or call leads to.
	targets                       []int
	isGone, isUnlikely, isWritten []bool
}

// New takes over a program as it comes from an ELF file.
func New(instructions asm.Instructions) *Program {
	n := len(instructions)
	p := &Program{instructions, make([]int, n), make([]bool, n), make([]bool, n), make([]bool, n)}
	var indexAt []int
	functions := map[string]int{}
	for i, ins := range instructions {
		if indexAt, functions[ins.Symbol()] = append(indexAt, i), i; ins.OpCode.IsDWordLoad() {
			indexAt = append(indexAt, i)
		}
	}
	for slot, i := range indexAt {
		if ins := &instructions[i]; isJump(ins) {
			p.targets[i] = indexAt[slot+1+int(ins.Offset)]
		} else if ins.IsFunctionReference() {
			p.targets[i] = functions[ins.Reference()]
		}
	}
	return p
}

func isJump(ins *asm.Instruction) bool {
	op := ins.OpCode.JumpOp()
	return op != asm.InvalidJumpOp && op != asm.Call && op != asm.Exit
}

// Remove takes an instruction out.
func (p *Program) Remove(i int) { p.isGone[i] = true }

// MarkUnlikely takes an instruction out, and has the path through it laid out of the way.
func (p *Program) MarkUnlikely(i int) { p.isGone[i], p.isUnlikely[i] = true, true }

// skip returns the first instruction from i on that does something.
func (p *Program) skip(i int) int {
	for {
		switch {
		case p.isGone[i]:
			i++
		case p.instructions[i].OpCode.JumpOp() == asm.Ja:
			i = p.targets[i]
		default:
			return i
		}
	}
}

func (p *Program) label(i int) string { return cmp.Or(p.instructions[i].Symbol(), strconv.Itoa(i)) }

var goOn = asm.Instruction{OpCode: asm.Ja.Op(asm.ImmSource)}

// jumpTo leaves the offset to cilium/ebpf.
func (p *Program) jumpTo(jump asm.Instruction, i int) asm.Instruction {
	jump.Offset = -1
	return jump.WithReference(p.label(i))
}

// isUnlikelyFrom looks for a mark before the next branch.
func (p *Program) isUnlikelyFrom(i int) bool {
	for !p.isUnlikely[i] {
		switch op := p.instructions[i].OpCode.JumpOp(); {
		case p.isGone[i] || op == asm.InvalidJumpOp || op == asm.Call:
			i++
		case op == asm.Ja:
			i = p.targets[i]
		default:
			return false
		}
	}
	return true
}

var opposite = map[asm.JumpOp]asm.JumpOp{
	asm.JEq: asm.JNE, asm.JGT: asm.JLE, asm.JGE: asm.JLT, asm.JSGT: asm.JSLE, asm.JSGE: asm.JSLT,
	asm.JNE: asm.JEq, asm.JLE: asm.JGT, asm.JLT: asm.JGE, asm.JSLE: asm.JSGT, asm.JSLT: asm.JSGE,
}

// turn returns a branch with the way that is to follow it, and the way to which it jumps.
func (p *Program) turn(i int) (ins asm.Instruction, ahead, aside int) {
	ins, ahead, aside = p.instructions[i], i+1, p.targets[i]
	isOpen := func(way int) bool { return !p.isUnlikelyFrom(way) && !p.isWritten[p.skip(way)] }
	if op, canTurn := opposite[ins.OpCode.JumpOp()]; canTurn && isOpen(aside) && !isOpen(ahead) {
		ins.OpCode, ahead, aside = ins.OpCode.SetJumpOp(op), aside, ahead
	}
	return ins, ahead, aside
}

// Build returns the functions and instructions that can still be reached, with each likely path in
// a straight line.
func (p *Program) Build() (out asm.Instructions) {
	for functions := []int{0}; len(functions) > 0; functions = functions[1:] {
		start := functions[0]
		if p.isWritten[start] {
			continue
		}
		if p.skip(start) != start {
			// It carries the function's name and type, and the kernel takes it out.
			out, p.isWritten[start] = append(out, goOn.WithMetadata(p.instructions[start].Metadata)), true
		}
		for paths := []int{start}; len(paths) > 0; {
			first := max(slices.IndexFunc(paths, func(i int) bool { return !p.isUnlikelyFrom(i) }), 0)
			i := p.skip(paths[first])
			for paths = slices.Delete(paths, first, first+1); !p.isWritten[i]; {
				ins, next := p.instructions[i], i+1
				if isJump(&ins) {
					var aside int
					ins, next, aside = p.turn(i)
					ins, paths = p.jumpTo(ins, p.skip(aside)), append(paths, aside)
				} else if ins.IsFunctionReference() {
					functions = append(functions, p.targets[i])
				}
				if out, p.isWritten[i] = append(out, ins.WithSymbol(p.label(i))), true; ins.OpCode.JumpOp() == asm.Exit {
					break
				}
				if i = p.skip(next); p.isWritten[i] {
					out = append(out, p.jumpTo(goOn, i))
				}
			}
		}
	}
	return out
}
