//go:build kubernetes

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/packaging/image"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/pods"
)

// cluster is a Kubernetes of one node, the host, whose only route leads to the other end of the bed.
type cluster struct {
	*host
	folder string
	// root is where the node's own mounts can be seen.
	root string
}

func newCluster(t *testing.T) *cluster {
	bedtest.Need(t, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl",
		"containerd", "runc", "openssl", "/bin/busybox", pods.ReferencePlugins+"/bridge")
	c := &cluster{host: newHost(t), folder: t.TempDir()}
	must(t, c.bed.Address())
	c.ip("link set lo up")
	c.ip("route add default via " + testbed.PeerIPv4.String())

	must(t, installPlugin())
	for name, i := range map[string]image.Image{
		"policer.tar": image.Policer("0.0.0", runtime.GOARCH, binary, binary+"-cni"),
		"pause.tar": {
			Name: "localhost/pause:0", Arch: runtime.GOARCH,
			Programs: map[string]string{"sleep": "/bin/busybox"}, Entrypoint: []string{"sleep", "1d"},
		},
	} {
		must(t, i.Save(filepath.Join(c.folder, name)))
	}
	must(t, os.Mkdir(c.folder+"/networks", 0o755))
	must(t, os.WriteFile(c.folder+"/networks/pods.conflist", []byte(pods.List(c.folder, "bridge", pods.Chained("policer-cni"))), 0o644))

	// The shell joins the cgroups before it makes them the root of a namespace.
	const launch = `for cgroup in $CGROUPS; do echo $$ >"$cgroup/cgroup.procs"; done; exec unshare --cgroup bash testdata/kubernetes/node.sh "$@"`
	node := exec.Command("sh", "-ec", launch, "node", c.folder, testbed.DeviceIPv4.String())
	node.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.folder, "CGROUPS=" + strings.Join(privateCgroups(t), " ")}
	node.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC, Pdeathsig: syscall.SIGKILL,
	}
	log, err := os.Create(c.folder + "/node.log")
	must(t, err)
	defer log.Close()
	node.Stdout, node.Stderr = log, log
	must(t, c.namespace.Start(node))
	c.root = fmt.Sprintf("/proc/%d/root", node.Process.Pid)
	ended := make(chan error, 1)
	go func() { ended <- node.Wait() }()
	t.Cleanup(func() {
		_ = node.Process.Kill() // it may have failed already
		t.Logf("the node has ended: %v", <-ended)
		c.printLogsIfFailed()
	})
	eventually(t, "the cluster has started", func() bool {
		if len(ended) > 0 {
			t.Fatal("the node has ended")
		}
		_, err := os.Stat(c.folder + "/ready")
		return err == nil
	})
	return c
}

// privateCgroups makes a cgroup under the test's own in each hierarchy, for as long as the test lasts.
func privateCgroups(t *testing.T) (folders []string) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	if !strings.Contains(string(memberships), ":memory:") {
		bedtest.Skip(t, "needs cgroup v1, where a cgroup with processes can hand controllers down")
	}
	for line := range strings.FieldsSeq(string(memberships)) {
		fields := strings.SplitN(line, ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if hierarchy == "" {
			hierarchy = "unified"
		}
		own := filepath.Join("/sys/fs/cgroup", hierarchy, fields[2])
		if _, err := os.Stat(own); err != nil {
			continue
		}
		folder := filepath.Join(own, fmt.Sprint("policer-test-", os.Getpid()))
		must(t, os.Mkdir(folder, 0o755))
		t.Cleanup(func() { eventually(t, folder+" is removed", func() bool { return removeCgroup(folder) == nil }) })
		// A new cpuset has no CPU to run on.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if inherited, err := os.ReadFile(filepath.Join(own, name)); err == nil {
				must(t, os.WriteFile(filepath.Join(folder, name), inherited, 0o644))
			}
		}
		folders = append(folders, folder)
	}
	return folders
}

func removeCgroup(folder string) error {
	entries, _ := os.ReadDir(folder) // removing it gives the reason
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !e.IsDir() }) {
		_ = removeCgroup(filepath.Join(folder, entry.Name()))
	}
	return os.Remove(folder)
}

func (c *cluster) printLogsIfFailed() {
	if !c.t.Failed() {
		return
	}
	logs, _ := filepath.Glob(c.folder + "/*.log")
	for _, path := range logs {
		text, _ := os.ReadFile(path)
		c.t.Logf("the end of %s:\n%s", filepath.Base(path), text[max(0, len(text)-4000):])
	}
}

func (c *cluster) kubectl(args string) *process {
	c.t.Helper()
	return c.run(command(c.t, fmt.Sprintf("kubectl --kubeconfig %s/kubeconfig --cache-dir %[1]s/cache %s", c.folder, args)))
}
