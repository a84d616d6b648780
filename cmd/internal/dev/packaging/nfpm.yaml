# Paths are from the top of the repository; "make package" fills build/ first.
name: policer
arch: ${ARCH}
version: ${VERSION}
section: net
priority: optional
maintainer: The policer authors
license: MIT
description: |
  Rate limiter that runs in XDP and tc
  policer limits the traffic that a device receives or sends, for each flow, with
  token buckets, three-colour meters and shared ceilings. It needs no daemon.
  policer-cni does the same for containers, as a chained CNI plugin.
  It requires Linux 5.18 or later.

contents:
  - src: build/policer-linux-${ARCH}
    dst: /usr/bin/policer
    expand: true
    file_info: {mode: 0755}
  - src: build/policer-cni-linux-${ARCH}
    dst: /usr/bin/policer-cni
    expand: true
    file_info: {mode: 0755}
  # Each distribution's runtimes look for plugins here.
  - src: /usr/bin/policer-cni
    dst: /usr/lib/cni/policer-cni
    type: symlink
    packager: deb
  - src: /usr/bin/policer-cni
    dst: /usr/libexec/cni/policer-cni
    type: symlink
    packager: rpm
  - dst: /etc/policer
    type: dir
    file_info: {mode: 0755}
  - src: build/root/usr/lib/systemd/system/*
    dst: /usr/lib/systemd/system/
  - src: build/root/usr/lib/udev/rules.d/*
    dst: /usr/lib/udev/rules.d/
  - src: build/root/usr/share/man/man8/*
    dst: /usr/share/man/man8/
  - src: build/root/usr/share/bash-completion/completions/policer
    dst: /usr/share/bash-completion/completions/policer
  - src: build/root/usr/share/fish/vendor_completions.d/policer.fish
    dst: /usr/share/fish/vendor_completions.d/policer.fish
  - src: build/root/usr/share/zsh/site-functions/_policer
    dst: /usr/share/zsh/site-functions/_policer
    packager: rpm
  - src: build/root/usr/share/zsh/site-functions/_policer
    dst: /usr/share/zsh/vendor-completions/_policer
    packager: deb
  - src: build/root/usr/share/policer
    dst: /usr/share/policer
    type: tree
  - src: build/root/usr/share/doc/policer
    dst: /usr/share/doc/policer
    type: tree
  - src: LICENSE
    dst: /usr/share/doc/policer/copyright
    packager: deb

# Nothing is started, stopped or enabled: a restart would leave traffic unpoliced.
scripts:
  postinstall: cmd/internal/dev/packaging/reload-units.sh
  postremove: cmd/internal/dev/packaging/reload-units.sh
