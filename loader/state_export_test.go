package loader

import (
	"bytes"
	"testing"
	"time"
)

// Moment is a time on a simulator's clock, and on the calendar.
type Moment struct {
	Uptime time.Duration
	Date   time.Time
}

// Save is [Save] for a simulator.
func (s *Simulator) Save(t *testing.T, at Moment) []byte {
	var file bytes.Buffer
	if err := s.View(t, uint64(at.Uptime)).save(&file, at.Date); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// Restore is [Restore] for a simulator, but for the lists.
func (s *Simulator) Restore(t *testing.T, at Moment, file []byte, only ...string) *Restored {
	t.Helper()
	s.latest.Store(uint64(at.Uptime))
	r, err := newRestoration(bytes.NewReader(file), only)
	if err == nil {
		err = r.intoHeap(s.instance, *s.setting, at.Date)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r.result()
}
