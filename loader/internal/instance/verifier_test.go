package instance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// loadEverything keeps every part of a program, needed or not, apart from some features.
func loadEverything(t *testing.T, object *abi.Object, without abi.CFeature) (*Instance, error) {
	if os.Geteuid() != 0 {
		t.Skip("loading a program needs root")
	}
	s := Setting{Object: object, Host: compile.Host{CPUs: 64}, Now: func() uint64 { return 0 }}
	allContent := policy.Match{DNSZone: []string{"."}, Payload: []policy.Payload{{Bytes: "a", Mask: "\xff"}, {Offset: 255, Bytes: "z", Mask: "\xff"}}}
	r := &record.Record{Policy: &policy.Policy{Rules: []policy.Rule{{Name: "r", Match: allContent}}}, MaxFlows: 1}
	p, err := compile.New(r, s.Host, nil)
	if err != nil {
		t.Fatal(err)
	}
	const all = ^uint32(0)
	without |= abi.CFeatureUSES_OBSERVATION // which only takes code away
	p.Usage = abi.CUsage{Features: all &^ uint32(without|abi.CFeatureUSES_FRAME_FLAGS), Meters: all, Routes: all}
	in, err := load(p, r.AppendText(nil), nil, s)
	if err == nil {
		t.Cleanup(in.Close)
	}
	return in, err
}

// function is one of a program's, with the stack that its own instructions reach.
type function struct {
	stack int
	calls []string
}

func functionsOf(program asm.Instructions) map[string]*function {
	all := map[string]*function{}
	var f *function
	var extra int
	for i, ins := range program {
		if ins.Symbol() != "" {
			f, extra = &function{}, 0
			all[ins.Symbol()] = f
		}
		var reach int
		switch class := ins.OpCode.Class(); {
		case ins.IsFunctionReference():
			f.calls = append(f.calls, ins.Reference())
		case ins.IsBuiltinCall() && asm.BuiltinFunc(ins.Constant) == asm.FnLoop && extra == 0:
			// The verifier inlines the loop, and saves three registers for that.
			extra = 24
			f.stack += extra
		case class == asm.LdXClass && ins.Src == asm.RFP, class.IsStore() && ins.Dst == asm.RFP:
			reach = -int(ins.Offset)
		case ins.OpCode == asm.Add.Op(asm.ImmSource) && program[i-1].OpCode == asm.Mov.Op(asm.RegSource) && program[i-1].Src == asm.RFP && program[i-1].Dst == ins.Dst:
			reach = -int(ins.Constant)
		}
		f.stack = max(f.stack, reach+extra)
	}
	return all
}

// deepest counts as Linux 6.1 does, which rounds each frame up to 32 bytes. Later ones round less.
func deepest(all map[string]*function, name string) (bytes int, chain string) {
	for _, callee := range all[name].calls {
		if below, rest := deepest(all, callee); below > bytes {
			bytes, chain = below, rest
		}
	}
	own := (max(all[name].stack, 1) + 31) / 32 * 32
	return own + bytes, strings.TrimSuffix(fmt.Sprintf("%s %d, %s", name, own, chain), ", ")
}

//kernels:chosen
func TestEveryFeatureLeavesRoom(t *testing.T) {
	const mostInstructions, mostStack = 500_000, 448
	const lists = abi.CFeatureUSES_LISTS | abi.CFeatureUSES_BAN_INTO
	for _, c := range []struct {
		name    string
		object  *abi.Object
		without abi.CFeature
	}{
		// Lists and bare frames take the place of other code, so it takes two loads to have all of it.
		{"XDP", abi.XDP, lists},
		{"tc", abi.TC, lists | abi.CFeatureUSES_BARE_IP | abi.CFeatureUSES_MIXED_FRAMES},
		{"tc with lists and without Ethernet", abi.TC, 0},
	} {
		in, err := loadEverything(t, c.object, c.without)
		if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
			t.Fatalf("%s: %-20v", c.name, refusal)
		} else if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		stats := regexp.MustCompile(`(?s)(stack depth [^\n]*).*processed (\d+) insns`).FindStringSubmatch(in.Program.VerifierLog)
		if stats == nil {
			t.Fatalf("%s: the verifier gave no figures: %s", c.name, in.Program.VerifierLog)
		}
		followed, _ := strconv.Atoi(stats[2])
		spec, _ := c.object.Spec()
		stack, chain := deepest(functionsOf(spec.Programs[abi.Program].Instructions), abi.Program)
		fmt.Printf("%s: the verifier followed %d instructions; the deepest chain takes %d bytes of stack (%s)\n", c.name, followed, stack, chain)
		t.Log("the verifier's own", stats[1])
		if followed > mostInstructions || stack > mostStack {
			t.Errorf("%s may take %d instructions and %d bytes", c.name, mostInstructions, mostStack)
		}
	}
}

func TestVerifierLogHasSourceLines(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	t.Setenv("POLICER_VERIFIER_LOG", log)
	spec, err := abi.XDP.Spec()
	if err != nil {
		t.Fatal(err)
	}
	broken := spec.Copy()
	broken.Programs[abi.Program].Instructions[1] = asm.Mov.Reg(asm.R0, asm.R5)
	object := *abi.XDP
	object.Spec = func() (*ebpf.CollectionSpec, error) { return broken, nil }
	if _, err := loadEverything(t, &object, 0); err == nil {
		t.Fatal("a program that reads an unset register was loaded")
	}
	if text, _ := os.ReadFile(log); !strings.Contains(string(text), "policer(struct xdp_md *frame)") {
		t.Errorf("the log has no source line:\n%s", text)
	}
}
