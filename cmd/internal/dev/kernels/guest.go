package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

var (
	//go:embed fetch.sh
	fetchScript string
	//go:embed init.sh
	initScript []byte
)

// suite is what a guest runs.
type suite struct {
	// packages are folders, such as ./loader.
	packages []string
	flags    []string
	cpus     int
	// possibleCPUs is how many the kernel makes room for, as on a VM that can grow.
	possibleCPUs int
	// ownClock makes time pass with the guest's instructions, whatever else the host does.
	ownClock bool
	timeout  time.Duration
	// reboots runs reboot.sh under systemd, in place of any package's tests.
	reboots bool
}

func (s suite) runOn(ctx context.Context, k kernel) error {
	script, build := fetchScript, s.build
	if s.reboots {
		script, build = withSystemd.Replace(script), buildForReboots
	}
	cache, err := k.fetch(ctx, script)
	if err != nil {
		return err
	}
	stage, err := os.MkdirTemp("", "policer-guest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	if err := build(ctx, k.arch, filepath.Join(stage, "root")); err != nil {
		return err
	}
	// The kernel unpacks one archive after another.
	const pack = `{ cat "$1"; cd root; find . | cpio --quiet --create --format=newc --owner=0:0; } >initrd`
	if err := shell(ctx, stage, pack, filepath.Join(cache, "base.cpio")); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return s.boot(ctx, k.arch, filepath.Join(cache, "vmlinuz"), filepath.Join(stage, "initrd"))
}

// fetch returns the folder that holds the kernel's vmlinuz and base.cpio. Its name
// changes with the script, which lists the modules and programs.
func (k kernel) fetch(ctx context.Context, script string) (string, error) {
	folder, err := filepath.Abs(filepath.Join(workFolder, fmt.Sprintf("%s-%.4x", k.metapackage, sha256.Sum256([]byte(script)))))
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(folder, "vmlinuz")); err == nil {
		return folder, nil
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	return folder, shell(ctx, folder, script, k.arch, k.metapackage)
}

// build lays out the guest's files under root: static binaries, and the data that
// the tests read, at the same relative paths as in the repository.
func (s suite) build(ctx context.Context, arch, root string) error {
	top := filepath.Join(root, "suite")
	builds := [][]string{{"build", "-o", top + "/", "./cmd/policer..."}}
	data := map[string]string{"testdata": "testdata", "docs": "docs", "captures": os.Getenv("POLICER_CAPTURES")}
	for _, folder := range s.packages {
		builds = append(builds, []string{"test", "-c", "-tags=guest", "-o", filepath.Join(top, folder, "package.test"), folder})
		data[filepath.Join(folder, "testdata")] = filepath.Join(folder, "testdata")
	}
	for _, args := range builds {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
		if err := runQuietly(cmd); err != nil {
			return err
		}
	}
	for to, from := range data {
		if _, err := os.Stat(from); err != nil {
			continue
		}
		if err := os.CopyFS(filepath.Join(top, to), os.DirFS(from)); err != nil {
			return err
		}
	}
	return errors.Join(
		os.WriteFile(filepath.Join(top, "flags"), []byte(strings.Join(s.flags, "\n")+"\n"), 0o644),
		os.WriteFile(filepath.Join(root, "init"), initScript, 0o755))
}

var machines = map[string]struct{ qemu, model, cpu, console string }{
	// The features of later models, such as fast string copies, are slow to emulate.
	"amd64": {"qemu-system-x86_64", "pc", "Westmere", "ttyS0"},
	"arm64": {"qemu-system-aarch64", "virt", "neoverse-n1", "ttyAMA0"},
}

// boot runs a guest to its end. Its only network is two virtio-net cards on one hub,
// which the tests know by their addresses.
func (s suite) boot(ctx context.Context, arch, vmlinuz, initrd string) error {
	machine := machines[arch]
	cmd := exec.CommandContext(ctx, machine.qemu,
		"-machine", machine.model, "-cpu", machine.cpu, "-smp", fmt.Sprintf("%d,maxcpus=%d", s.cpus, max(s.cpus, s.possibleCPUs)), "-m", "4G",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-nic", "none",
		"-netdev", "hubport,id=a,hubid=0", "-device", "virtio-net-pci,netdev=a,mac=02:00:00:00:00:0a,romfile=",
		"-netdev", "hubport,id=b,hubid=0", "-device", "virtio-net-pci,netdev=b,mac=02:00:00:00:00:0b,romfile=",
		"-kernel", vmlinuz, "-initrd", initrd,
		"-append", "console="+machine.console+" quiet no_timer_check mitigations=off init_on_alloc=0 panic=-1 oops=panic")
	if s.reboots {
		cmd.Args = append(cmd.Args, "-drive", "if=virtio,format=raw,file="+filepath.Join(filepath.Dir(initrd), diskName))
	} else {
		cmd.Args = append(cmd.Args, "-no-reboot")
	}
	if s.ownClock {
		cmd.Args = append(cmd.Args, "-accel", "tcg", "-icount", "shift=0,sleep=off")
	} else {
		cmd.Args = append(cmd.Args, "-accel", "tcg,thread=multi")
	}
	var console bytes.Buffer
	cmd.Stdout, cmd.Stderr = io.MultiWriter(os.Stdout, &console), os.Stderr
	if err := cmd.Run(); err != nil {
		return errors.Join(ctx.Err(), err)
	}
	if !strings.Contains(console.String(), "guest: tests passed") {
		return errors.New("the guest's tests did not pass")
	}
	return nil
}
