package cni

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// place is a hook at one end of a container's veth.
type place struct {
	namespace loader.Namespace
	hook      string
}

func onHost(device string, s side) place { return place{hook: device + ":" + string(s.hook)} }

// inContainer is where the container receives.
func inContainer(args *skel.CmdArgs) place { return place{loader.Namespace(args.Netns), args.IfName} }

// post is a place that is to have a policer.
type post struct {
	place
	// traffic names what it limits, for messages.
	traffic string
	// policies are to be tried in order.
	policies []*policy.Policy
}

// postsOf also says which traffic none of them can hold, if there is any.
func postsOf(args *skel.CmdArgs, device string, limits []limit) (posts []post, unheld string, err error) {
	for _, l := range limits {
		posts = append(posts, post{onHost(device, l.side), "the container's " + l.key, l.policies})
		if l.side != download {
			continue
		}
		shortcut, err := findShortcut()
		if err != nil {
			return nil, "", err
		}
		traffic := "what a tc program on " + shortcut + " may hand straight to the container"
		switch {
		case shortcut == "":
		case slices.ContainsFunc(l.policed().Rules, func(r policy.Rule) bool { return r.Exceed.Do == policy.Delay }):
			unheld = traffic + " is not limited, since a rule has exceed: delay and nothing can wait there"
		default:
			posts = append(posts, post{inContainer(args), traffic, []*policy.Policy{l.policed()}})
		}
	}
	return posts, unheld, nil
}

func (p post) enforce(owner string) (err error) {
	for _, wanted := range p.policies {
		if _, err = p.namespace.Apply(p.hook, described(wanted, owner), loader.Options{Mode: loader.TC}); !errors.Is(err, loader.ErrCannotShape) {
			break
		}
	}
	return err
}

func (p post) check() error {
	found, err := p.namespace.Open(p.hook)
	if err != nil {
		return fmt.Errorf("%s is not limited: %w", p.traffic, err)
	}
	defer found.Close()
	if lacks := found.Device.Shaping.Lacks; lacks != "" {
		return fmt.Errorf("%s is not shaped: %s", p.traffic, lacks)
	}
	for _, wanted := range p.policies {
		// Only the loader knows what a policy becomes on a device, as where a rate is a share of its speed.
		change, err := p.namespace.Apply(p.hook, wanted, loader.Options{DryRun: true})
		switch {
		case errors.Is(err, loader.ErrCannotShape):
		case err != nil || textOf(change.Before) == textOf(change.After):
			return err
		}
	}
	return fmt.Errorf("the limit of %s has been changed: 'policer show %s' prints it", p.traffic, p.hook)
}

// release leaves alone a policer that the plugin cannot have made.
func (p place) release() error {
	found, err := p.namespace.Open(p.hook)
	if err == nil {
		defer found.Close()
	}
	// An ADD that was killed may have left fq without a policer, which detaching removes too.
	if err == nil && found.Device.Mode == loader.TC || errors.Is(err, loader.ErrNotAttached) {
		if err := p.namespace.Detach(p.hook); !errors.Is(err, loader.ErrNoDevice) && !errors.Is(err, loader.ErrNotAttached) {
			return err
		}
	}
	return nil
}

func described(p *policy.Policy, owner string) *policy.Policy {
	p = p.Clone()
	for _, list := range [][]policy.Rule{p.Groups, p.Rules} {
		if i := slices.IndexFunc(list, func(r policy.Rule) bool { return r.Name == bandwidthName }); i >= 0 {
			list[i].Description = ""
			_ = list[i].Set("description", owner) // a name that it cannot hold is no reason to keep a pod from starting
		}
	}
	return p
}

// textOf leaves out the owner, whom a runtime need not name in each call.
func textOf(p *policy.Policy) string {
	var text strings.Builder
	_, _ = described(p, "").WriteTo(&text) // a Builder takes all
	return text.String()
}
