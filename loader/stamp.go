package loader

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
)

const (
	stampMap   = "policer_stamp"
	stampMagic = "policer\x00"
)

// stamp marks a program as a policer, and is bound to it in a map of its own.
// Every release keeps the map's name and the fields up to TextOffset, and so
// can recognise, name and read the policy of any other.
type stamp struct {
	Magic    [8]byte
	Layout   uint32
	Features bpfFeature
	// TextOffset is where in the rules map the record's text begins.
	TextOffset uint64

	// Object tells programs of one layout apart.
	Object   [sha256.Size]byte
	HashSeed hashSeed
}

type hashSeed = [bpfConstantMAX_KEY_WORDS][2]uint64

var thisObject = sync.OnceValue(func() [sha256.Size]byte { return sha256.Sum256(_BpfBytes) })

// layoutVersion is a variable so that a test can play a later release.
var layoutVersion = uint32(bpfConstantLAYOUT_VERSION)

// untilStable repeats a reading during which a writer freed what was being read.
func untilStable(read func() error) error {
	const tries = 20
	var err error
	for range tries {
		if err = read(); !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return err
}

// identify takes the program over, and finds its maps by name.
func identify(program *ebpf.Program, device string) (_ *instance, err error) {
	in := &instance{program: program, maps: map[string]*ebpf.Map{}}
	defer in.closeOnError(&err)
	info, err := program.Info()
	if err != nil {
		return nil, err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return nil, err
		}
		about, err := m.Info()
		if err != nil || in.maps[about.Name] != nil {
			m.Close()
			continue
		}
		in.maps[about.Name] = m
	}

	var stored []byte
	if m := in.maps[stampMap]; m != nil {
		if stored, err = m.LookupBytes(uint32(0)); err != nil {
			return nil, err
		}
	}
	if !strings.HasPrefix(string(stored), stampMagic) {
		id, _ := info.ID()
		return nil, &foreignError{device, fmt.Sprintf("%q (id %d)", info.Name, id)}
	}
	// Another release's stamp may be shorter or longer.
	copy(bytesOf(&in.stamp), stored)
	return in, nil
}

func (in *instance) bindStamp() error {
	m, err := newFrozen(stampMap, bytesOf(&in.stamp))
	if err != nil {
		return err
	}
	in.maps[stampMap] = m
	return in.program.BindMap(m)
}
