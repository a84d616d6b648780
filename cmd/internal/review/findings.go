package review

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// mostCauses is how many warnings of one kind are spelled out. More are told as one.
const mostCauses = 5

// findings gathers warnings, so that a mistake that many rules repeat takes one line.
type findings struct {
	// focus, unless empty, names the only rule or group of interest.
	focus string
	kinds []kind
}

// kind is the warnings of one wording.
type kind struct {
	format string
	all    finding
	causes []finding
}

// finding is a warning about one rule, and the others that it would suit as well.
type finding struct {
	text  string
	cause *policy.Rule
	count int
	names []string
}

// add records a mistake in a rule. The cause is the other rule or group that has a part in it, if any.
func (f *findings) add(r, cause *policy.Rule, format string, args ...any) {
	if f.focus != "" && r.Name != f.focus && (cause == nil || cause.Name != f.focus) {
		return
	}
	at := slices.IndexFunc(f.kinds, func(k kind) bool { return k.format == format })
	if at < 0 {
		at, f.kinds = len(f.kinds), append(f.kinds, kind{format: format})
	}
	k := &f.kinds[at]
	i := slices.IndexFunc(k.causes, func(c finding) bool { return c.cause == cause })
	if i < 0 && len(k.causes) <= mostCauses {
		i, k.causes = len(k.causes), append(k.causes, finding{text: fmt.Sprintf(format, args...), cause: cause})
	}
	if k.all.include(r); i >= 0 {
		k.causes[i].include(r)
	}
}

func (f *finding) include(r *policy.Rule) {
	if f.count++; f.count > 1 && len(f.names) < report.MostNames {
		f.names = append(f.names, r.Name)
	}
}

func (f *finding) String() string {
	if f.count == 1 {
		return f.text
	}
	return fmt.Sprintf("%s (%s times in all: also %s)", f.text, humanize.Comma(int64(f.count)), report.SomeOf(f.names, f.count-1))
}

func (f *findings) lines() (lines []string) {
	for _, k := range f.kinds {
		if len(k.causes) > mostCauses {
			k.all.text = k.causes[0].text
			k.causes = []finding{k.all}
		}
		for _, c := range k.causes {
			lines = append(lines, c.String())
		}
	}
	return lines
}
