package heap

import (
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

const nameSeed = uint64(abi.CFairConstantNAME_SEED)

// Memory is what a level with remember knows. It depends on no hook, clock or table size, but
// the names hold only for the prefix lengths of the level's src.
type Memory struct {
	Seed     uint64
	Regulars []Regular
	// Usual has one item for each cell of the traits, or none.
	Usual []Usual
}

// Usual counts the samples of calm times that had one cell, for each trait.
type Usual struct {
	Counts [abi.CFairConstantTRAITS]uint32
	Total  uint32
	// Age is how long they have not faded.
	Age time.Duration
}

// Pass lets time pass, such as that for which the memory was stored.
func (m *Memory) Pass(elapsed time.Duration) {
	for i := range m.Regulars {
		m.Regulars[i].Silent += elapsed
	}
	for i := range m.Usual {
		m.Usual[i].Age += elapsed
	}
}

func (h *Heap) regularsHead(f *abi.CFairness) (*abi.CRegularsHead, error) {
	return overlayAt[abi.CRegularsHead](h, f.State+uint32(abi.CFairConstantSKETCH_UNITS))
}

func (h *Heap) column(f *abi.CFairness, cell int) (*abi.CColumn, error) {
	return overlayAt[abi.CColumn](h, f.Newcomers+uint32(abi.CFairConstantFIRST_COLUMN)+uint32(cell)*abi.UnitsOf[abi.CColumn]())
}

// Recall reads all that a level remembers. hookSeed is the first word of the stamp's hash seed.
func (h *Heap) Recall(f *abi.CFairness, hookSeed, now uint64) (Memory, error) {
	if f.RegularSets == 0 {
		return Memory{}, nil
	}
	m, err := h.recallRegulars(f, hookSeed, now)
	if err != nil || f.Newcomers == 0 {
		return m, err
	}
	m.Usual = make([]Usual, abi.CFairConstantTRAIT_CELLS)
	for cell := range m.Usual {
		c, err := h.column(f, cell)
		if err != nil {
			return Memory{}, err
		}
		m.Usual[cell] = Usual{Total: c.All.Usual, Age: since(c.FadedAt, now)}
		for trait, t := range c.Trait {
			m.Usual[cell].Counts[trait] = t.Usual
		}
	}
	return m, nil
}

func (h *Heap) recallRegulars(f *abi.CFairness, hookSeed, now uint64) (m Memory, err error) {
	head, err := h.regularsHead(f)
	if err != nil {
		return m, err
	}
	// Only a table of layout 2 has no TTLs.
	if m.Seed = nameSeed ^ head.SeedChange; f.Ttls == 0 {
		m.Seed = hookSeed
	}
	err = h.eachRegular(f, now, func(r Regular) { m.Regulars = append(m.Regulars, r) })
	return m, err
}

// Restore puts a memory into a level of the current layout, which traffic may be using. It
// changes nothing a second time. Of what is usual, the level keeps whichever rests on more samples.
func (h *Heap) Restore(f *abi.CFairness, hookSeed uint64, m Memory, now uint64) error {
	if f.RegularSets == 0 {
		return nil
	}
	for cell, u := range m.Usual[:min(len(m.Usual), int(abi.CFairConstantTRAIT_CELLS))] {
		c, err := h.column(f, cell)
		if err != nil {
			return err
		}
		halvings := func(age time.Duration) uint64 {
			return uint64(age>>abi.CFairConstantTICK_SHIFT) * uint64(abi.CFairConstantUSUAL_HALVINGS) / uint64(f.Remember)
		}
		if total := u.Total >> halvings(u.Age); total > c.All.Usual>>halvings(since(c.FadedAt, now)) {
			c.All.Usual, c.FadedAt = total, tickOf(now)
			for trait, count := range u.Counts {
				c.Trait[trait].Usual = count >> halvings(u.Age)
			}
		}
	}
	return h.restoreRegulars(f, hookSeed, m, now)
}

// restoreRegulars adds to the regulars that have the same seed. Names under two seeds
// cannot share a table, so then the more numerous stay.
func (h *Heap) restoreRegulars(f *abi.CFairness, hookSeed uint64, m Memory, now uint64) error {
	own, err := h.recallRegulars(f, hookSeed, now)
	if err != nil {
		return err
	}
	if own.Seed != m.Seed {
		fresh := 0
		for _, r := range m.Regulars {
			if isRemembered(f, r.Name, r.Silent) {
				fresh++
			}
		}
		if fresh <= len(own.Regulars) {
			return nil
		}
		if err := h.startAnew(f, nameSeed^m.Seed); err != nil {
			return err
		}
	}
	return h.addRegulars(f, hookSeed, m.Regulars, now)
}

func (h *Heap) startAnew(f *abi.CFairness, seedChange uint64) error {
	for number := range f.RegularSets {
		set, _, err := h.regularSet(f, number)
		if err != nil {
			return err
		}
		clear(set.Tag[:])
	}
	head, err := h.regularsHead(f)
	if err == nil {
		head.SeedChange = seedChange
	}
	return err
}
