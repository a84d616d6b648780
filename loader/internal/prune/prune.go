// Package prune rebuilds a BPF program once some of its branches are decided.
//
// The verifier would remove dead code too, but leaves the tests and the jumps over it.
package prune

import (
	"cmp"
	"strconv"

	"github.com/cilium/ebpf/asm"
)

// Program is a program whose instructions can be taken out.
type Program struct {
	// instructions may be changed in place, apart from where they jump to.
	instructions asm.Instructions
	// targets has the index that each jump or call leads to.
	targets           []int
	isGone, isWritten []bool
}

// New takes over a program as it comes from an ELF file.
func New(instructions asm.Instructions) *Program {
	n := len(instructions)
	p := &Program{instructions, make([]int, n), make([]bool, n), make([]bool, n)}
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

// Build returns the functions and instructions that can still be reached, with each path in a
// straight line for as long as it does not branch.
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
		for paths := []int{p.skip(start)}; len(paths) > 0; paths = paths[1:] {
			for i := paths[0]; !p.isWritten[i]; {
				ins, next := p.instructions[i].WithSymbol(p.label(i)), i
				if isJump(&ins) {
					paths = append(paths, p.skip(p.targets[i]))
					ins = p.jumpTo(ins, paths[len(paths)-1])
				} else if ins.IsFunctionReference() {
					functions = append(functions, p.targets[i])
				}
				if out, p.isWritten[i] = append(out, ins), true; ins.OpCode.JumpOp() != asm.Exit {
					if next = p.skip(i + 1); p.isWritten[next] {
						out = append(out, p.jumpTo(goOn, next))
					}
				}
				i = next
			}
		}
	}
	return out
}
