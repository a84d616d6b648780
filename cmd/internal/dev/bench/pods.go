package main

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/pods"
	"github.com/xdp-policer/policer/loader"
)

const (
	podDownload, podUpload = 100e6, 50e6
	bandwidthPlugin        = "bandwidth"
)

// podExperiments take policer-cni from the folder of the binary.
func podExperiments(binary string, rounds int) []experiment {
	const section = "Containers"
	folder := filepath.Dir(binary)
	return []experiment{
		{section, "250 pods", func() ([]result, error) { return weighPods(folder) }},
		{section, "ADD and goodput", func() ([]result, error) { return comparePlugins(folder, rounds) }},
	}
}

func comparePlugins(folder string, rounds int) ([]result, error) {
	adds, downloads, uploads := map[string]samples{}, map[string]samples{}, map[string]samples{}
	measure := func(name, plugin string, b pods.Bandwidth) error {
		node, all, err := newPods(folder, plugin, b, rounds)
		if err != nil {
			return err
		}
		defer closePods(node, all)
		for _, pod := range all {
			start := time.Now()
			if err := pod.AddLast(context.Background()); err != nil {
				return err
			}
			adds[name] = append(adds[name], 1000*time.Since(start).Seconds())
		}
		down, up, err := all[0].Goodputs(context.Background())
		downloads[name], uploads[name] = samples{100 * down / podDownload}, samples{100 * up / podUpload}
		return err
	}
	if err := measure(thePolicer, "policer-cni", pods.Annotated(podDownload, podUpload)); err != nil {
		return nil, err
	}
	if err := measure(bandwidthPlugin, bandwidthPlugin, pods.Queued(podDownload, podUpload)); err != nil {
		return nil, err
	}
	return []result{
		compare("ADD, with a limit each way", "ms", adds, "", target{AtMost: 300}),
		compare("TCP download, of 100mbit", "%", downloads, "", target{AtLeast: 90, AtMost: 105}),
		compare("TCP upload, of 50mbit", "%", uploads, "", target{AtLeast: 90, AtMost: 105}),
	}, nil
}

// newPods returns pods that have their veths, and await the plugin under test.
func newPods(folder, plugin string, b pods.Bandwidth, count int) (*pods.Node, []*pods.Pod, error) {
	node, err := pods.NewNode(folder, "bridge", pods.Chained(plugin))
	if err != nil {
		return nil, nil, err
	}
	var all []*pods.Pod
	for range count {
		pod, err := node.NewPod(b)
		if err != nil {
			closePods(node, all)
			return nil, nil, err
		}
		all = append(all, pod)
	}
	if err := forEachPod(all, (*pods.Pod).AddFirst); err != nil {
		closePods(node, all)
		return nil, nil, err
	}
	return node, all, nil
}

func closePods(node *pods.Node, all []*pods.Pod) {
	for _, pod := range all {
		pod.Close()
	}
	node.Close()
}

func forEachPod(all []*pods.Pod, call func(*pods.Pod, context.Context) error) error {
	var calls errgroup.Group
	calls.SetLimit(4 * runtime.NumCPU())
	for _, pod := range all {
		calls.Go(func() error { return call(pod, context.Background()) })
	}
	return calls.Wait()
}

// weighPods takes one round, since it loads 500 programs.
func weighPods(folder string) ([]result, error) {
	const count, mebibyte = 250, 1 << 20
	node, all, err := newPods(folder, "policer-cni", pods.Annotated(podDownload, podUpload), count)
	if err != nil {
		return nil, err
	}
	defer closePods(node, all)
	older := objectIDs()
	bytes, err := weigh(func() error { return forEachPod(all, (*pods.Pod).AddLast) })
	if err != nil {
		return nil, err
	}
	if hooks, err := loader.Namespace(node.Path()).Devices(); err != nil || len(hooks) != 2*count {
		return nil, fmt.Errorf("%d pods have %d policers: %s", count, len(hooks), fmt.Sprint(err))
	}
	// The veths stay, or they would take with them whatever DEL had left.
	if err := forEachPod(all, (*pods.Pod).DelLast); err != nil {
		return nil, err
	}
	left := 1
	for start := time.Now(); left > 0 && time.Since(start) < 10*time.Second; time.Sleep(100 * time.Millisecond) {
		left = 0
		for id := range objectIDs() {
			if !older[id] {
				left++
			}
		}
	}
	leftover := alone("250 pods: programs and maps left after DEL", "objects", samples{float64(left)}, 0)
	leftover.Missed = left > 0
	if leftover.Missed {
		err = fmt.Errorf("%d programs and maps outlived their pods", left)
	}
	return []result{alone("250 pods: kernel memory of their policers", "MiB", samples{bytes / mebibyte}, 150), leftover}, err
}

type objectID struct {
	program ebpf.ProgramID
	table   ebpf.MapID
}

// objectIDs are those of all the machine's BPF programs and maps.
func objectIDs() map[objectID]bool {
	ids := map[objectID]bool{}
	for id, err := ebpf.ProgramGetNextID(0); err == nil; id, err = ebpf.ProgramGetNextID(id) {
		ids[objectID{program: id}] = true
	}
	for id, err := ebpf.MapGetNextID(0); err == nil; id, err = ebpf.MapGetNextID(id) {
		ids[objectID{table: id}] = true
	}
	return ids
}
