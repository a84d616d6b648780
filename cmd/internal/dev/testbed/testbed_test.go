package testbed_test

import (
	"maps"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

func TestReceiverCountsEveryFrameFromTwoCPUs(t *testing.T) {
	bed := bedtest.New(t)
	receiver := bedtest.Receive(t, bed)
	v4, v6, tagged := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("192.0.2.2")
	frames := [][]byte{
		testbed.UDP{Src: v4}.Frame(),
		testbed.UDP{Src: v6, Length: 1000}.Frame(),
		testbed.UDP{Src: tagged, VLAN: 7, Length: 104}.Frame(),
	}
	var senders errgroup.Group
	for cpu := range 2 {
		senders.Go(func() error {
			_, err := bed.Stream(t.Context(), testbed.Stream{Frames: frames, Count: 30_000, CPU: cpu})
			return err
		})
	}
	if err := senders.Wait(); err != nil {
		t.Fatal(err)
	}
	got, err := receiver.Settled()
	want := testbed.Counts{
		v4:     {Packets: 20_000, Bytes: 20_000 * 64},
		v6:     {Packets: 20_000, Bytes: 20_000 * 1000},
		tagged: {Packets: 20_000, Bytes: 20_000 * 100},
	}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("received %v (%v), want %v", got, err, want)
	}
}

func TestPacedStreamNeverRunsAhead(t *testing.T) {
	sent, err := bedtest.New(t).Stream(t.Context(), testbed.Stream{
		Frames: [][]byte{testbed.From("192.0.2.1")}, Count: 101, PerSecond: 1000,
	})
	if took := sent.End.Sub(sent.Start); err != nil || sent.Packets != 101 || took < 100*time.Millisecond {
		t.Errorf("sent %d frames in %v (%v), want 101 in 100ms or more", sent.Packets, took, err)
	}
}

func TestStreamMustBeBounded(t *testing.T) {
	if _, err := bedtest.New(t).Stream(t.Context(), testbed.Stream{Frames: [][]byte{testbed.From("192.0.2.1")}}); err == nil {
		t.Error("a stream with neither count nor time was accepted")
	}
}

func TestDoEntersTheNamespace(t *testing.T) {
	bed := bedtest.New(t)
	want, _ := os.Readlink(bed.Inside.Path())
	var got string
	err := bed.Inside.Do(func() (err error) {
		got, err = os.Readlink("/proc/thread-self/ns/net")
		return err
	})
	if host, _ := os.Readlink("/proc/self/ns/net"); err != nil || got != want || got == host {
		t.Errorf("ran in %s (%v), want %s and not the host's %s", got, err, want, host)
	}
}
