package lists

import (
	"encoding/binary"
	"errors"
	"math"
	"net/netip"

	"github.com/cilium/ebpf"
)

// missing counts those of the entries that would take new room. The prefixes are distinct.
func (t Trie) missing(entries []Entry) (count int, err error) {
	for _, e := range entries {
		k, _ := e.stored()
		found, err := t.has(k)
		if err != nil {
			return 0, err
		}
		if !found {
			count++
		}
	}
	return count, nil
}

func (t Trie) put(entries []Entry, extend bool) error {
	for _, e := range entries {
		k, value := e.stored()
		if was, _, err := t.longest(k); extend && err == nil && was&lengthMask == value&lengthMask && was > value {
			continue
		}
		if err := t.Put(&k, value); err != nil {
			return err
		}
	}
	return nil
}

func (t Trie) countStored(more int) error {
	if more == 0 {
		return nil
	}
	stored, err := t.Stored()
	if err != nil {
		return err
	}
	return t.Put(new(noteKey(storedNote)), uint64(max(stored+more, 0)))
}

// Remove takes prefixes out, whether they are lasting or timed.
func (t Trie) Remove(prefixes []netip.Prefix) error {
	var keys []key
	for _, p := range prefixes {
		keys = append(keys, keyOf(timed, p), keyOf(lasting, p))
	}
	return t.discard(keys)
}

func (t Trie) discard(keys []key) error {
	removed := 0
	for i := range keys {
		if err := t.Delete(&keys[i]); err == nil {
			removed++
		} else if !errors.Is(err, ebpf.ErrKeyNotExist) {
			return errors.Join(err, t.countStored(-removed))
		}
	}
	return t.countStored(-removed)
}

// sweep looks at the next so many timed entries, and frees those that have ended.
// Each call goes on from where the last stopped, so that none needs to read them all.
func (t Trie) sweep(most int, now uint64) error {
	from, err := t.cursor()
	if err != nil {
		return err
	}
	var ended []key
	// From a key that it lacks, such as the zero key, the kernel starts at the first.
	at, resume := from, from
	for range most {
		err := t.NextKey(new(at), &at)
		if errors.Is(err, ebpf.ErrKeyNotExist) || at.Branch >= notes {
			resume = key{}
			break
		}
		value, _, lookupErr := t.longest(at)
		if err = errors.Join(err, lookupErr); err != nil {
			return err
		}
		if hasEnded(value, now) {
			ended = append(ended, at)
		} else {
			resume = at
		}
	}
	if resume != from {
		err = t.setCursor(resume)
	}
	return errors.Join(err, t.discard(ended))
}

func (t Trie) sweepAll(now uint64) error {
	return errors.Join(t.setCursor(key{}), t.sweep(math.MaxInt, now))
}

func (t Trie) cursor() (k key, err error) {
	var raw []byte
	for i := range uint32(3) {
		word, _, err := t.longest(noteKey(cursorNote + i))
		if err != nil {
			return k, err
		}
		raw = binary.NativeEndian.AppendUint64(raw, word)
	}
	_, err = binary.Decode(raw, binary.NativeEndian, &k)
	return k, err
}

func (t Trie) setCursor(k key) error {
	raw, err := binary.Append(nil, binary.NativeEndian, k)
	for i := uint32(0); i < 3 && err == nil; i++ {
		err = t.Put(new(noteKey(cursorNote+i)), raw[8*i:][:8])
	}
	return err
}
