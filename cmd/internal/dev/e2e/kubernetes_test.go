//go:build kubernetes

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/pods"
	"github.com/xdp-policer/policer/loader"
)

const manifests = "../packaging/kubernetes/"

var nodeMetrics = fmt.Sprintf("http://%v:9876/metrics", testbed.DeviceIPv4)

// TestKubernetes takes the shipped manifests through an operator's day. Each step builds on the last.
func TestKubernetes(t *testing.T) {
	bedtest.Need(t, "prometheus", "iperf3")
	c := newCluster(t)
	c.kubectl("apply --validate=strict --warnings-as-errors -f " + manifests + "daemonset.yaml -f " + manifests + "configmap.yaml").exits(0)
	c.awaitShown("b0", "observe: true")
	c.awaitRollout()
	c.startPrometheus()

	t.Log("an edit changes the limit, and keeps the buckets")
	c.setPolicy(hourly(3))
	c.awaitShown("b0", "burst: 3")
	drained := testbed.UDP{Src: c.newSource()}
	c.wantPassed(drained, 10, 3)
	wantLimitKept := func() {
		t.Helper()
		c.wantPassed(drained, 10, 0)
		c.wantPassed(testbed.UDP{Src: c.newSource()}, 10, 5)
	}
	c.setPolicy(hourly(5))
	c.awaitShown("b0", "burst: 5")
	wantLimitKept()

	t.Log("an invalid policy leaves the last good one, and fires an alert")
	c.setPolicy("rules: [{name: web, brust: 7}]")
	c.awaitPage(nodeMetrics, fileApplied("b0", 0))
	wantPhrases(t, c.kubectl("-n policer logs daemonset/policer").exits(0).output(), `unknown key "brust"`)
	c.awaitPage("http://127.0.0.1:9090/api/v1/query?query=ALERTS", `.*"alertname":"PolicerFileNotApplied","alertstate":"firing".*`)
	wantLimitKept()

	t.Log("no packet slips through while the pod is replaced, with a bad file or a good one")
	c.whileRefused(drained, func() {
		c.kubectl("-n policer delete pods --all").exits(0)
		c.awaitRollout()
		c.setPolicy(hourly(5))
		c.kubectl("-n policer patch daemonset policer --warnings-as-errors --patch-file " + manifests + "install-plugin.yaml").exits(0)
		c.awaitRollout()
		c.awaitPage(nodeMetrics, fileApplied("b0", 1))
	})
	wantLimitKept()

	t.Log("the plugin that the patch installed enforces a pod's annotations")
	c.kubectl("run shop --image localhost/pause:0 --overrides {\"spec\":{\"automountServiceAccountToken\":false}} " +
		"--annotations kubernetes.io/ingress-bandwidth=20M --annotations kubernetes.io/egress-bandwidth=10M").exits(0)
	c.kubectl("wait --for condition=Ready --timeout 100s pod/shop").exits(0)
	all := c.statuses("")
	veth := all[len(all)-1].Interface
	wantPhrases(t, c.ok("show "+veth).output(), "rate: 10mbit", "default/shop")
	wantPhrases(t, c.ok("show "+veth+":egress").output(), "rate: 20mbit")
	c.awaitPage(nodeMetrics, `policer_attached\{direction="egress",interface="`+veth+`"\} 1`)
	c.wantOnlyPodGets(20e6, 10e6)
	c.kubectl("delete pod shop --grace-period 1").exits(0)
	eventually(t, "the pod's policers have gone", func() bool { return len(c.statuses("")) == 1 })
}

func (c *cluster) setPolicy(text string) {
	c.t.Helper()
	c.kubectl("-n policer patch configmap policer --patch-file " + file(c.t, fmt.Sprintf("data: {policy.yaml: %q}", text))).exits(0)
}

func (c *cluster) awaitRollout() {
	c.t.Helper()
	eventually(c.t, "the DaemonSet has a pod", func() bool {
		return strings.Contains(c.kubectl("-n policer get pods -o name").output(), "pod/")
	})
	c.kubectl("-n policer rollout status --timeout 100s daemonset/policer").exits(0)
	c.kubectl("-n policer wait --for condition=Ready --timeout 100s pods --all").exits(0)
}

func (c *cluster) startPrometheus() {
	alerts, err := filepath.Abs("../../metrics/alerts.yaml")
	must(c.t, err)
	server := command(c.t, "prometheus --web.listen-address 127.0.0.1:9090 --storage.tsdb.path "+c.t.TempDir()+" --config.file "+file(c.t, fmt.Sprintf(`
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: [%q]
scrape_configs: [{job_name: policer, static_configs: [{targets: ["%v:9876"]}]}]`, alerts, testbed.DeviceIPv4)))
	// It must outlast the patience that bounds other commands.
	server.Cancel, server.WaitDelay = nil, 0
	must(c.t, c.namespace.Start(server.Cmd))
	c.t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
}

// whileRefused offers a frame a thousand times a second during some steps, and wants none to arrive.
func (c *cluster) whileRefused(frame testbed.UDP, steps func()) {
	c.t.Helper()
	before := c.received()[frame.Src].Packets
	ctx, stop := context.WithCancel(c.t.Context())
	defer stop()
	var sender errgroup.Group
	sender.Go(func() error {
		sent, err := c.bed.Stream(ctx, testbed.Stream{Frames: [][]byte{frame.Frame()}, PerSecond: 1000, For: 5 * time.Minute})
		c.t.Logf("%d frames were offered meanwhile", sent.Packets)
		if sent.Packets < 1000 {
			return fmt.Errorf("too few frames to show a gap: %w", err)
		}
		return nil
	})
	steps()
	stop()
	must(c.t, sender.Wait())
	if passed := c.received()[frame.Src].Packets - before; passed != 0 {
		c.t.Errorf("%d frames passed", passed)
	}
}

func (c *cluster) wantOnlyPodGets(download, upload float64) {
	c.t.Helper()
	paths, _ := filepath.Glob(c.root + "/run/netns/*")
	if len(paths) != 1 {
		c.t.Fatalf("the pods' namespaces are %q, want one", paths)
	}
	address := netip.MustParseAddr(c.kubectl("get pod shop -o jsonpath={.status.podIP}").exits(0).output())
	down, up, err := pods.Goodputs(c.t.Context(), c.namespace, loader.Namespace(paths[0]), address)
	must(c.t, err)
	wantRates(c.t, "the pod", down/download, up/upload)
}
