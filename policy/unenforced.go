package policy

// unenforced lists the keys that parse but that no engine enforces yet.
var unenforced = []struct {
	key   string
	given func(*Rule) bool
}{
	{"src", func(r *Rule) bool { return r.Match.SrcLists != nil }},
	{"dst", func(r *Rule) bool { return r.Match.DstLists != nil }},
	{"src-mac", func(r *Rule) bool { return r.Match.SrcMAC != nil }},
	{"dst-mac", func(r *Rule) bool { return r.Match.DstMAC != nil }},
	{"per", func(r *Rule) bool { return r.Per.SrcMAC || r.Per.DstMAC }},
	{"fair", func(r *Rule) bool { return r.Fair.Fields.SrcMAC || r.Fair.Fields.DstMAC }},

	{"exceed", func(r *Rule) bool { return r.Exceed.Do == Delay }},
}

func (p *Policy) checkEnforced() *Error {
	if len(p.Lists) > 0 && unenforced != nil {
		return keyErrorf("lists", "are not supported by this version: remove them")
	}
	for r := range p.all() {
		for _, u := range unenforced {
			if u.given(r) {
				return keyErrorf(u.key, "%s is not supported by this version: remove it", keysByName[u.key].get(r)).in(r)
			}
		}
	}
	return nil
}
