package cni

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func add(args *skel.CmdArgs) error {
	conf, limits, err := readConfig(args.StdinData)
	if err != nil {
		return err
	}
	if err := version.ParsePrevResult(conf); err != nil {
		return types.NewError(types.ErrDecodingFailure, err.Error(), "")
	}
	if conf.PrevResult == nil {
		return types.NewError(types.ErrInvalidNetworkConfig, pluginName+" makes no device: list it after a plugin that does, such as bridge or ptp", "")
	}
	if len(limits) == 0 {
		return types.PrintResult(conf.PrevResult, conf.CNIVersion)
	}
	device, err := hostEnd(args)
	if err != nil {
		return err
	}
	for _, l := range limits {
		for _, name := range l.loopholes() {
			warnf("rule %s passes what is above its limits, so %sRate does not hold for its packets", name, l.key)
		}
	}
	posts, unheld, err := postsOf(args, device, limits)
	if err != nil {
		return err
	}
	if unheld != "" {
		warnf("%s", unheld)
	}
	// Most of the time is the kernel's verifier's, so all go at once.
	var all errgroup.Group
	for _, p := range posts {
		all.Go(func() error { return p.enforce(owner(args)) })
	}
	if err = all.Wait(); err == nil {
		err = types.PrintResult(conf.PrevResult, conf.CNIVersion)
	}
	if err != nil {
		return errors.Join(err, release(args, device))
	}
	return nil
}

func warnf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: warning: %s\n", pluginName, fmt.Sprintf(format, args...))
}

// owner is what people know a container by, since its veth has a random name.
func owner(args *skel.CmdArgs) string {
	given := map[string]string{}
	for pair := range strings.SplitSeq(args.Args, ";") {
		key, value, _ := strings.Cut(pair, "=")
		given[key] = value
	}
	if pod := given["K8S_POD_NAME"]; pod != "" {
		return strings.TrimPrefix(given["K8S_POD_NAMESPACE"]+"/"+pod, "/")
	}
	return args.ContainerID
}

// del reads no configuration, so that a container can go however that has been edited.
func del(args *skel.CmdArgs) error {
	device, err := hostEnd(args)
	if err != nil {
		return nil //nolint:nilerr // the veth has gone or goes with the namespace, and its policers with it
	}
	return release(args, device)
}

func release(args *skel.CmdArgs, device string) error {
	var all errgroup.Group
	for _, p := range []place{onHost(device, upload), onHost(device, download), inContainer(args)} {
		all.Go(p.release)
	}
	return all.Wait()
}

func check(args *skel.CmdArgs) error {
	_, limits, err := readConfig(args.StdinData)
	if err != nil || len(limits) == 0 {
		return err
	}
	device, err := hostEnd(args)
	if err != nil {
		return err
	}
	posts, _, err := postsOf(args, device, limits)
	for _, p := range posts {
		err = errors.Join(err, p.check())
	}
	return err
}

// status tells whether ADD could work, as far as that can be known without a container.
func status(args *skel.CmdArgs) error {
	const notAvailable = 50 // the specification's code
	if _, _, err := readConfig(args.StdinData); err != nil {
		return err
	}
	if _, err := loader.Apply("lo", &policy.Policy{}, loader.Options{DryRun: true}); errors.Is(err, os.ErrPermission) {
		return types.NewError(notAvailable, err.Error(), "")
	}
	// A dry run loads no program. This helper is as new as the oldest kernel that can.
	if err := features.HaveProgramHelper(ebpf.XDP, asm.FnXdpGetBuffLen); err != nil {
		return types.NewError(notAvailable, "this kernel cannot run the policer, which needs Linux 5.18 or later with BPF", err.Error())
	}
	return nil
}
