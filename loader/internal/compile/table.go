package compile

import (
	"math/bits"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/classify"
	"github.com/xdp-policer/policer/policy"
)

// Table returns the classifier's nodes, the key words and the kinds, with the
// constants that follow from them and from the plan. It comes after Place.
func (p *Plan) Table() ([]byte, *abi.Constants, error) {
	classifier, err := classify.Compile(p.rulesToClassify(), p.Record.Policy.Lists...)
	if err != nil {
		return nil, nil, &policy.Error{Message: err.Error()}
	}
	data := slices.Concat(classifier.Data, make([]byte, -len(classifier.Data)&7))
	offsets := make([]uint32, len(p.layouts))
	for i := range p.layouts {
		offsets[i] = uint32(len(data))
		data = append(data, abi.BytesOf(&p.layouts[i].word)[abi.SizeOf[abi.CKeyWord]():]...)
	}
	for i := range p.Rules {
		p.Rules[i].OtherWords = offsets[p.layoutAt[i]]
	}
	data = p.appendSenderWords(data)
	stateAddresses := len(data)
	for i := 0; i < len(p.Rules) && len(p.Record.Policy.Rules) > fewRules; i++ {
		data = append(data, abi.BytesOf(&p.Rules[i].Counters)...)
	}
	// All CPUs together may hold 1/512 of a burst.
	const leaseShift = 9
	c := &abi.Constants{Usage: p.Usage, KindsOffset: uint32(len(data)), Config: abi.CConfig{
		TreeSteps: uint64(classifier.Depth + classifier.Trees), TableBytes: uint64(len(data)), StateAddresses: uint64(stateAddresses),
		LastCpu: uint64(p.cpus - 1), LastDirectUnit: uint64(p.Heap.FirstUnits - 1), Ious: uint64(p.IOUs),
		LeaseShift: uint64(leaseShift + bits.Len32(p.cpus-1)), BanningLists: p.banningLists,
	}}
	noteContent(&c.Config, p.Record.Policy.Rules)
	c.Usage.Features |= uint32(when(classifier.Trees > 1, abi.CFeatureUSES_MANY_TREES) |
		when(c.Config.TreeSteps > uint64(abi.CConstantMAX_INLINE_STEPS), abi.CFeatureUSES_DEEP_TREES))
	// Being last, the kinds also leave room for any object at any offset before them.
	data = append(data, abi.BytesOf(&classifier.Kinds)...)
	return data, c, p.Need(uint64(len(data)))
}
