package cni

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func (s side) hookOn(device string) string { return device + ":" + string(s.hook) }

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
	// Most of the time is the kernel's verifier's, so the two sides go at once.
	var sides errgroup.Group
	for _, l := range limits {
		sides.Go(func() error { return l.enforce(device, owner(args)) })
	}
	if err = sides.Wait(); err == nil {
		err = types.PrintResult(conf.PrevResult, conf.CNIVersion)
	}
	if err != nil {
		return errors.Join(err, release(device))
	}
	return nil
}

func (l *limit) enforce(device, owner string) (err error) {
	for _, name := range l.loopholes() {
		fmt.Fprintf(os.Stderr, "%s: warning: rule %s passes what is above its limits, so %sRate does not hold for its packets\n", pluginName, name, l.key)
	}
	for _, p := range l.policies {
		describe(p, owner)
		if _, err = loader.Apply(l.hookOn(device), p, loader.Options{Mode: loader.TC}); !errors.Is(err, loader.ErrCannotShape) {
			break
		}
	}
	return err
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

func describe(p *policy.Policy, owner string) {
	for _, list := range [][]policy.Rule{p.Groups, p.Rules} {
		if i := slices.IndexFunc(list, func(r policy.Rule) bool { return r.Name == bandwidthName }); i >= 0 {
			list[i].Description = ""
			_ = list[i].Set("description", owner) // a name that it cannot hold is no reason to keep a pod from starting
		}
	}
}

// del reads no configuration, so that a container can go however that has been edited.
func del(args *skel.CmdArgs) error {
	device, err := hostEnd(args)
	if err != nil {
		return nil //nolint:nilerr // the veth has gone or goes with the namespace, and its policers with it
	}
	return release(device)
}

func release(device string) error {
	var sides errgroup.Group
	for _, s := range []side{upload, download} {
		sides.Go(func() error {
			p, err := loader.Open(s.hookOn(device))
			if err != nil {
				return nil // the hook has no policer that the plugin could have made
			}
			defer p.Close()
			if p.Device.Mode != loader.TC {
				return nil
			}
			if err := loader.Detach(s.hookOn(device)); !errors.Is(err, loader.ErrNoDevice) {
				return err
			}
			return nil
		})
	}
	return sides.Wait()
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
	for _, l := range limits {
		err = errors.Join(err, l.check(l.hookOn(device)))
	}
	return err
}

func (l *limit) check(hook string) error {
	found, err := loader.Open(hook)
	if err != nil {
		return fmt.Errorf("the container's %s is not limited: %w", l.key, err)
	}
	defer found.Close()
	if lacks := found.Device.Shaping.Lacks; lacks != "" {
		return fmt.Errorf("the container's %s is not shaped: %s", l.key, lacks)
	}
	inForce := textOf(found.Policy)
	if !slices.ContainsFunc(l.policies, func(p *policy.Policy) bool { return textOf(p) == inForce }) {
		return fmt.Errorf("the limit of the container's %s has been changed: 'policer show %s' prints it", l.key, hook)
	}
	return nil
}

// textOf leaves out the owner, whom a runtime need not name in each call.
func textOf(p *policy.Policy) string {
	anonymous := p.Clone()
	describe(anonymous, "")
	var text strings.Builder
	_, _ = anonymous.WriteTo(&text) // a Builder takes all
	return text.String()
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
	return nil
}
