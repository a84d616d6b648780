package policy

// unenforced lists the keys that parse but that no engine enforces yet.
var unenforced = []struct {
	key   string
	given func(*Rule) bool
}{
	{"fair", func(r *Rule) bool { return r.Fair.Fields.SrcMAC || r.Fair.Fields.DstMAC }},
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
