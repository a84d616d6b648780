package replay

import (
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// Engine enforces a policy on a supplied clock. A loader.Simulator is one.
type Engine interface {
	Run(now uint64, frame []byte, length int) (policy.Verdict, error)
	Counters() (policy.Counters, error)
	Close() error
}

// NewModel returns the engine that needs no privileges.
func NewModel(p *policy.Policy) (Engine, error) {
	m, err := model.New(p)
	return modelEngine{m}, err
}

type modelEngine struct{ model *model.Policer }

func (e modelEngine) Run(now uint64, frame []byte, length int) (policy.Verdict, error) {
	return e.model.Run(now, frame, length), nil
}

func (e modelEngine) Counters() (policy.Counters, error) { return e.model.Counters(), nil }

func (modelEngine) Close() error { return nil }
