// Command packaging writes the files that are installed beside the binary: man
// pages, shell completions, systemd units, the schema, the monitoring files, the
// manifests and the manual. It also writes the image. Run it from the top of the repository.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/xdp-policer/policer/cmd/internal/cli"
	"github.com/xdp-policer/policer/cmd/internal/dev/packaging/image"
)

func main() {
	log.SetFlags(0)
	var l layout
	flag.StringVar(&l.root, "root", "", "the folder that stands for /")
	flag.StringVar(&l.prefix, "prefix", "/usr/local", "where the files will be installed")
	flag.StringVar(&l.version, "version", "", "the version that the man pages name")
	arch := flag.String("image", "", "write only the container image, from the binaries in build/ for this `architecture`")
	flag.Parse()
	write := l.write
	if *arch != "" {
		write = func() error {
			i := image.Policer(l.version, *arch, "build/policer-linux-"+*arch, "build/policer-cni-linux-"+*arch)
			return i.Save("build/policer-image-" + *arch + ".tar")
		}
	}
	if err := write(); err != nil {
		log.Fatal(err)
	}
}

type layout struct{ root, prefix, version string }

func (l layout) write() error {
	command := cli.NewRoot()
	command.DisableAutoGenTag = true
	return errors.Join(
		l.writeManPages(command),
		l.writeCompletions(command),
		l.writeUnits(),
		l.writeManifests(),
		l.copy("lib/udev/rules.d", "cmd/internal/dev/packaging/99-policer.rules"),
		l.copy("share/policer", "docs/policy.schema.json", "cmd/internal/metrics/dashboard.json", "cmd/internal/metrics/alerts.yaml"),
		l.copy("share/doc/policer", "README.md", "LICENSE"),
		l.copyManual())
}

func (l layout) writeManPages(command *cobra.Command) error {
	header := &doc.GenManHeader{Section: "8", Source: "policer " + l.version, Manual: "System Manager's Manual"}
	name := strings.ReplaceAll(command.CommandPath(), " ", "-")
	err := l.generate("share/man/man8/"+name+".8.gz", func(w io.Writer) error {
		compressed := gzip.NewWriter(w)
		return errors.Join(doc.GenMan(command, header, compressed), compressed.Close())
	})
	for _, child := range command.Commands() {
		if child.IsAvailableCommand() {
			err = errors.Join(err, l.writeManPages(child))
		}
	}
	return err
}

func (l layout) writeCompletions(command *cobra.Command) error {
	return errors.Join(
		l.generate("share/bash-completion/completions/policer", func(w io.Writer) error { return command.GenBashCompletionV2(w, true) }),
		l.generate("share/fish/vendor_completions.d/policer.fish", func(w io.Writer) error { return command.GenFishCompletion(w, true) }),
		l.generate("share/zsh/site-functions/_policer", command.GenZshCompletion))
}

// writeUnits points the units at the binary under the prefix.
func (l layout) writeUnits() error {
	for _, name := range []string{"policer@.service", "policer-save@.service", "policer-save@.timer", "policer-metrics.service", "policer-watch.service"} {
		unit, err := os.ReadFile("cmd/internal/dev/packaging/" + name)
		if err != nil {
			return err
		}
		unit = bytes.ReplaceAll(unit, []byte("/usr/bin/policer"), []byte(filepath.Join(l.prefix, "bin/policer")))
		if err := l.put("lib/systemd/system/"+name, unit); err != nil {
			return err
		}
	}
	return nil
}

// writeManifests points the manifests at the image of this version.
func (l layout) writeManifests() error {
	for _, name := range []string{"daemonset.yaml", "configmap.yaml", "install-plugin.yaml"} {
		manifest, err := os.ReadFile("cmd/internal/dev/packaging/kubernetes/" + name)
		if err != nil {
			return err
		}
		manifest = bytes.ReplaceAll(manifest, []byte("policer:0.0.0"), []byte("policer:"+l.version))
		if err := l.put("share/policer/kubernetes/"+name, manifest); err != nil {
			return err
		}
	}
	return nil
}

// copyManual keeps the repository's layout, so that the links between pages hold.
func (l layout) copyManual() error {
	return filepath.WalkDir("docs", func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return l.copy(filepath.Join("share/doc/policer", filepath.Dir(path)), path)
	})
}

func (l layout) copy(folder string, sources ...string) error {
	for _, source := range sources {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		if err := l.put(filepath.Join(folder, filepath.Base(source)), content); err != nil {
			return err
		}
	}
	return nil
}

func (l layout) generate(path string, write func(io.Writer) error) error {
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	return l.put(path, content.Bytes())
}

func (l layout) put(path string, content []byte) error {
	path = filepath.Join(l.root, l.prefix, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}
