package loader

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

// record is what an operator has asked of a device. It is stored as text that
// every later release can read, whatever has become of the layout: lines of
// tab-separated words, with the keys and values of the policy file.
//
//	max-flows  N
//	malformed  pass
//	fallback   "REASON"
//	rule       NAME  KEY  VALUE  ...
//	group      NAME  KEY  VALUE  ...
//	trial      DEADLINE     and after it, the record to go back to, if any
type record struct {
	policy   *policy.Policy
	maxFlows uint32
	fallback string
	trial    *trial
}

// entries lists the rules and then the groups, which is their order in the kernel.
func entries(p *policy.Policy) []*policy.Rule {
	all := make([]*policy.Rule, 0, len(p.Rules)+len(p.Groups))
	for _, list := range [][]policy.Rule{p.Rules, p.Groups} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

func (r *record) appendText(text []byte) []byte {
	text = fmt.Appendf(text, "max-flows\t%d\n", r.maxFlows)
	if r.policy.PassMalformed {
		text = append(text, "malformed\tpass\n"...)
	}
	if r.fallback != "" {
		text = fmt.Appendf(text, "fallback\t%q\n", r.fallback)
	}
	for i, rule := range entries(r.policy) {
		kind := "rule\t"
		if i >= len(r.policy.Rules) {
			kind = "group\t"
		}
		text = append(append(text, kind...), rule.Name...)
		for key, value := range rule.Settings() {
			text = append(append(text, '\t'), key...)
			text = append(append(text, '\t'), value...)
		}
		text = append(text, '\n')
	}
	if r.trial == nil {
		return text
	}
	if r.trial.deadline == 0 {
		r.trial.deadline = kernelNow() + uint64(r.trial.length)
	}
	text = fmt.Appendf(text, "trial\t%d\n", r.trial.deadline)
	if r.trial.previous != nil {
		text = r.trial.previous.appendText(text)
	}
	return text
}

// storedText is the text at the start of a zero-filled area.
func storedText(area []byte) []byte {
	text, _, _ := bytes.Cut(area, []byte{0})
	return text
}

func parseRecord(text string) (*record, error) {
	r := &record{policy: &policy.Policy{Rules: make([]policy.Rule, 0, strings.Count(text, "\nrule\t"))}}
	for text != "" {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		kind, rest, _ := strings.Cut(line, "\t")
		var err error
		switch kind {
		case "rule":
			r.policy.Rules, err = appendRule(r.policy.Rules, rest)
		case "group":
			r.policy.Groups, err = appendRule(r.policy.Groups, rest)
		case "max-flows":
			_, err = fmt.Sscan(rest, &r.maxFlows)
		case "malformed":
			r.policy.PassMalformed = rest == "pass"
		case "fallback":
			r.fallback, err = strconv.Unquote(rest)
		case "trial":
			r.trial = &trial{}
			if _, err = fmt.Sscan(rest, &r.trial.deadline); err == nil && text != "" {
				r.trial.previous, err = parseRecord(text)
			}
			text = ""
		default:
			err = fmt.Errorf("unknown setting %q", kind)
		}
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

func appendRule(rules []policy.Rule, words string) ([]policy.Rule, error) {
	rules = append(rules, policy.Rule{})
	rule := &rules[len(rules)-1]
	rule.Name, words, _ = strings.Cut(words, "\t")
	for words != "" {
		var key, value string
		key, words, _ = strings.Cut(words, "\t")
		value, words, _ = strings.Cut(words, "\t")
		if err := rule.Set(key, value); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

func clone(p *policy.Policy) *policy.Policy {
	c := *p
	// Room for one more spares the commonest edit a second copy.
	c.Rules = append(make([]policy.Rule, 0, len(p.Rules)+1), p.Rules...)
	c.Groups = slices.Clone(p.Groups)
	for i := range c.Rules {
		m := &c.Rules[i].Match
		m.Src, m.Dst = slices.Clone(m.Src), slices.Clone(m.Dst)
		for _, list := range ranges(m) {
			*list = slices.Clone(*list)
		}
	}
	return &c
}

func ranges(m *policy.Match) [7]*[]policy.Range {
	return [...]*[]policy.Range{&m.Proto, &m.SrcPort, &m.DstPort, &m.ICMPType, &m.DSCP, &m.VLAN, &m.Length}
}
