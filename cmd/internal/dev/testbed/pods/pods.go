// Package pods plays a container runtime: it runs real CNI plugins through libcni,
// between namespaces of its own.
package pods

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// ReferencePlugins is where Debian's containernetworking-plugins puts bridge, ptp and bandwidth.
const ReferencePlugins = "/usr/lib/cni"

// Gateway is the node's address.
var Gateway = netip.MustParseAddr("10.88.0.1")

// Node is a host with one network for pods.
type Node struct {
	*testbed.Namespace
	Runtime *libcni.CNIConfig
	List    *libcni.NetworkConfigList
	folder  string
	count   atomic.Int32
}

// List returns a network's configuration: bridge or ptp, and then other plugins, given as JSON.
func List(addressFolder, first string, chained ...string) string {
	main := fmt.Sprintf(`{"type": %q, "isGateway": true, "ipam": {"type": "host-local", "subnet": "%v/16", "dataDir": %q}}`, first, Gateway.Prev(), addressFolder)
	return `{"cniVersion": "1.0.0", "name": "pods", "plugins": [` + strings.Join(append([]string{main}, chained...), ",") + "]}"
}

// Chained is a plugin that takes a pod's bandwidth from the runtime, with any more keys.
func Chained(plugin string, keys ...string) string {
	return "{" + strings.Join(append(keys, fmt.Sprintf(`"type": %q, "capabilities": {"bandwidth": true}`, plugin)), ", ") + "}"
}

// NewNode looks for plugins in a folder, and among the reference plugins. The rest is as for [List].
func NewNode(pluginFolder, first string, chained ...string) (_ *Node, err error) {
	n := &Node{}
	if n.Namespace, err = testbed.NewNamespace(); err != nil {
		return nil, err
	}
	if n.folder, err = os.MkdirTemp("", "policer-pods"); err == nil {
		n.Runtime = libcni.NewCNIConfigWithCacheDir([]string{pluginFolder, ReferencePlugins}, n.folder, nil)
		n.List, err = libcni.NetworkConfFromBytes([]byte(List(n.folder, first, chained...)))
	}
	if err = errors.Join(err, n.Edit("lo", n.Netlink.LinkSetUp)); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// Close removes the node, and with it the veths of its pods.
func (n *Node) Close() {
	n.Namespace.Close()
	_ = os.RemoveAll(n.folder)
}

// Bandwidth is in bits, as the capability of that name has it.
type Bandwidth struct{ IngressRate, IngressBurst, EgressRate, EgressBurst uint64 }

// Annotated is what containerd makes of a pod's two annotations.
func Annotated(download, upload uint64) Bandwidth {
	return Bandwidth{download, math.MaxUint32, upload, math.MaxUint32}
}

// Queued is the same for the bandwidth plugin, which would take a runtime's burst at its word.
func Queued(download, upload uint64) Bandwidth {
	return Bandwidth{download, download / 10, upload, upload / 10}
}

// Pod is a namespace. [Pod.Add] gives it an Address, and a Veth on the node.
type Pod struct {
	*testbed.Namespace
	Address netip.Addr
	Veth    string
	node    *Node
	conf    *libcni.RuntimeConf
	answer  types.Result
}

// NewPod makes a pod that has no network yet.
func (n *Node) NewPod(b Bandwidth) (*Pod, error) {
	namespace, err := testbed.NewNamespace()
	if err != nil {
		return nil, err
	}
	name := fmt.Sprint("pod", n.count.Add(1))
	return &Pod{Namespace: namespace, node: n, conf: &libcni.RuntimeConf{
		ContainerID: name, NetNS: namespace.Path(), IfName: "eth0",
		Args:           [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", "shop"}, {"K8S_POD_NAME", name}},
		CapabilityArgs: map[string]any{"bandwidth": b},
	}}, nil
}

// Add runs the plugins' ADD.
func (p *Pod) Add(ctx context.Context) error { return p.add(ctx, p.node.List) }

// AddFirst runs the first plugin's ADD, so that [Pod.AddLast] can be measured alone.
func (p *Pod) AddFirst(ctx context.Context) error {
	return p.add(ctx, p.node.only(p.node.List.Plugins[0]))
}

// AddLast runs the last plugin's ADD on the result of [Pod.AddFirst].
func (p *Pod) AddLast(ctx context.Context) error {
	plugin, err := libcni.InjectConf(p.node.last().Plugins[0], map[string]any{"prevResult": p.answer})
	if err != nil {
		return err
	}
	return p.add(ctx, p.node.only(plugin))
}

func (p *Pod) add(ctx context.Context, list *libcni.NetworkConfigList) error {
	return p.node.Do(func() error {
		answer, err := p.node.Runtime.AddNetworkList(ctx, list, p.conf)
		if err != nil {
			return err
		}
		p.answer = answer
		result, ok := answer.(*types100.Result)
		if !ok {
			return fmt.Errorf("the plugins answer in version %s", answer.Version())
		}
		p.Address, _ = netip.AddrFromSlice(result.IPs[0].Address.IP.To4())
		for _, device := range result.Interfaces {
			if strings.HasPrefix(device.Name, "veth") {
				p.Veth = device.Name
			}
		}
		return nil
	})
}

// Check runs the CHECK of the last plugin.
func (p *Pod) Check(ctx context.Context) error {
	return p.node.Do(func() error { return p.node.Runtime.CheckNetworkList(ctx, p.node.last(), p.conf) })
}

// Del runs the plugins' DEL.
func (p *Pod) Del(ctx context.Context) error {
	return p.node.Do(func() error { return p.node.Runtime.DelNetworkList(ctx, p.node.List, p.conf) })
}

// DelLast runs the DEL of the last plugin alone, which leaves the veth.
func (p *Pod) DelLast(ctx context.Context) error {
	return p.node.Do(func() error { return p.node.Runtime.DelNetworkList(ctx, p.node.last(), p.conf) })
}

// Vanish ends the namespace behind the runtime's back.
func (p *Pod) Vanish() {
	p.Close()
	// The descriptor's number, and so the old path, may soon be another file's.
	p.conf.NetNS = p.node.folder + "/gone"
}

func (n *Node) last() *libcni.NetworkConfigList { return n.only(n.List.Plugins[len(n.List.Plugins)-1]) }

func (n *Node) only(plugin *libcni.PluginConfig) *libcni.NetworkConfigList {
	list := *n.List
	list.Plugins = []*libcni.PluginConfig{plugin}
	return &list
}
