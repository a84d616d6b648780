#!/bin/busybox sh
# The guest's first process. /suite/flags holds the test flags, one on each line.
/bin/busybox mkdir -p /busybox
/bin/busybox --install -s /busybox
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/busybox
export POLICER_BINARY=/suite/policer POLICER_GUEST=true
# A test that was asked for by name fails where it would skip. Of the rest, a few
# need programs that the guest lacks.
grep -qx -- -test.run= /suite/flags || export CI=true
[ -d /suite/captures ] && export POLICER_CAPTURES=/suite/captures

# A mount namespace, which "ip netns exec" needs, cannot be rearranged on the
# initial file system, so carry on from a bind mount of it.
if [ ! -e /moved ]; then
	touch /moved
	mkdir /newroot
	mount --bind / /newroot
	exec chroot /newroot /init
fi

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t bpf bpf /sys/fs/bpf
ln -s /proc/self/fd /dev/fd
ln -s /run /var/run
# Or the tunnel modules would put devices of their own into every namespace.
echo 2 >/proc/sys/net/core/fb_tunnels_only_for_init_net
depmod
# Load all that fetch.sh chose, so that parallel tests never find a module half loaded.
modprobe -a $(ls /lib/modules/* | sed -n 's/\.ko$//p')
ip link set lo up
echo "Linux $(uname -rm)"

while read -r flag; do
	set -- "$@" "$flag"
done </suite/flags

verdict=passed
for test in $(find /suite -name package.test | sort); do
	echo "== $(dirname "${test#/suite/}")"
	(cd "$(dirname "$test")" && ./package.test "$@") || verdict=failed
done
echo "guest: tests $verdict"
poweroff -f
