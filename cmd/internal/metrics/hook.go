package metrics

// presenceFamilies are all that there is of a hook whose policer is missing or unreadable.
var presenceFamilies = []family{
	gauge("attached", "1 if the hook has a policer, 0 if it is expected to and has none.", func(s *sink, h *hook) { s.flag(h.attached) }),
	gauge("read_failed", "1 if the hook's policer could not be read in this scrape.", func(s *sink, h *hook) {
		if h.attached {
			s.flag(!h.isRead)
		}
	}),
}

var policerFamilies = []family{
	gauge("info", "Always 1; the mode is native, generic or tc.", func(s *sink, h *hook) { s.put(1, label{"mode", string(h.Mode)}) }),
	gauge("memory_bytes", "Kernel memory that the policer holds.", func(s *sink, h *hook) { s.put(float64(h.memory)) }),
	gauge("unconfirmed", "1 while the policy awaits confirmation.", func(s *sink, h *hook) { s.flag(h.Unconfirmed) }),
	gauge("observing", "1 while the policy is metered and counted, but not enforced.", func(s *sink, h *hook) { s.flag(h.Observing) }),
	gauge("list_entries", "Live entries of a list.", func(s *sink, h *hook) {
		for _, l := range h.lists {
			s.put(float64(l.Entries), label{"list", l.Name})
		}
	}),
	counter("list_unlisted_bans", "Bans that ban-into had no room for in a list.", func(s *sink, h *hook) {
		for _, l := range h.lists {
			s.put(float64(l.UnlistedBans), label{"list", l.Name})
		}
	}),
	gauge("shaping", "Where rules delay packets: 1 if fq holds them, 0 if they leave at once.", func(s *sink, h *hook) {
		if h.Shaping.Wanted {
			s.flag(h.Shaping.Lacks == "")
		}
	}),
}
