package policy

// unenforced lists the keys that parse but that no engine enforces yet.
var unenforced = []struct {
	key   string
	given func(*Rule) bool
}{
	{"ban", func(r *Rule) bool { return r.Ban != 0 }},

	{"fair", func(r *Rule) bool { return r.Fair != Fairness{} }},
	{"weight", func(r *Rule) bool { return r.Weight != 0 }},
	{"remember", func(r *Rule) bool { return r.Remember != 0 }},

	{"exceed", func(r *Rule) bool { return r.Exceed.Do == Delay }},
}

func (p *Policy) checkEnforced() *Error {
	for r := range p.all() {
		for _, u := range unenforced {
			if u.given(r) {
				return keyErrorf(u.key, "%s is not supported by this version: remove it", keysByName[u.key].get(r)).in(r)
			}
		}
	}
	return nil
}
