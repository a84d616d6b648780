package main

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

//go:embed reboot.sh
var rebootScript []byte

// withSystemd turns fetch.sh into the script for a root of its own, which the other guests need not download.
var withSystemd = strings.NewReplacer(
	"\nmodules='", "\nmodules='virtio_blk ext4 crc32c_generic ",
	"\nprograms='", "\nprograms='systemd udev e2fsprogs ")

// diskName is the image, beside the root, that outlasts the guest's reboots.
const diskName = "disk"

// buildForReboots installs the product under root, as a package does.
func buildForReboots(ctx context.Context, arch, root string) error {
	const install = `CGO_ENABLED=0 GOOS=linux GOARCH=$1 go build -o "$2/usr/bin/" ./cmd/policer
		go run ./cmd/internal/dev/packaging -prefix /usr -root "$2"
		truncate --size 16M "$3"`
	return errors.Join(
		shell(ctx, ".", install, arch, root, filepath.Join(filepath.Dir(root), diskName)),
		os.WriteFile(filepath.Join(root, "init"), rebootScript, 0o755))
}
