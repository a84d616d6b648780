package model

import "time"

const (
	// callersKept is how many sources are noted before the older half is forgotten.
	callersKept = 1 << 14
	// watchPace is the time between two packets whose source is watched for its return.
	watchPace = uint64(16 * time.Millisecond)
	// Doubt rises for each source that is watched, and falls by more for each that returns.
	// So it is high while over a third of the strangers' packets come from sources that never do.
	doubtOnWatch, doubtOnReturn, mostDoubt = 2, 3, 64
)

// callers are the strangers that have sent lately. They tell a source that keeps
// sending from a forged one, which sends once.
type callers struct {
	// Each source is true while it is watched.
	newer, older       map[Flow]bool
	notedAt, watchedAt uint64
	doubt              int
	// firstTimers is the usage of all sources that were not known, as if they were one.
	firstTimers usage
}

func (cs *callers) knows(source Flow) bool {
	_, isNewer := cs.newer[source]
	_, isOlder := cs.older[source]
	return isNewer || isOlder
}

func (cs *callers) note(source Flow, isWatched bool) {
	if cs.newer == nil || len(cs.newer) == callersKept {
		cs.newer, cs.older = map[Flow]bool{}, cs.newer
	}
	delete(cs.older, source)
	cs.newer[source] = isWatched
}

// meet reports whether the source of a packet has been here before.
func (cs *callers) meet(source Flow, now uint64) bool {
	isBack := cs.knows(source)
	if cs.newer[source] || cs.older[source] {
		cs.doubt = max(cs.doubt-doubtOnReturn, 0)
	}
	switch {
	case now-cs.watchedAt >= watchPace:
		cs.watchedAt, cs.doubt = now, min(cs.doubt+doubtOnWatch, mostDoubt)
		cs.note(source, true)
	case isBack:
		cs.note(source, false)
	case now-cs.notedAt >= shortPace:
		cs.notedAt = now
		cs.note(source, false)
	}
	return isBack
}

func (cs *callers) areForged() bool { return cs.doubt > mostDoubt/2 }
