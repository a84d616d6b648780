#!/bin/busybox sh
# Tests the shipped units under systemd, in three boots. As the first process, it sets up a host
# whose only lasting folder is /var/lib. systemd then runs it again, for that boot's checks.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/busybox
units=/etc/systemd/system
state=/var/lib/policer/eth0.state

write_policies() {
	mkdir -p /etc/policer
	cat >/etc/policer/eth0.yaml <<-END
		lists: [{name: sshd}]
		rules:
		  - {name: jail, match: {src: "@sshd"}, conform: drop}
		  - {name: strict, match: {src: 192.0.2.3}, per: src, rate: 1gbit, burst: 1000, ban: 1h}
		  - {name: quota, match: {proto: icmp}, per: src, rate: 1/day, burst: 5}
	END
	echo 'lists: [{name: out}]' >/etc/policer/eth0:egress.yaml
}

write_units() {
	mkdir -p $units/policer-save@eth0.timer.d
	printf '[Timer]\nOnActiveSec=\nOnActiveSec=5min\n' >$units/policer-save@eth0.timer.d/pace.conf
	cat >$units/fail2ban.service <<-END
		[Service]
		Type=oneshot
		ExecStart=/usr/bin/policer list show eth0 sshd
		StandardOutput=file:/run/seen-by-fail2ban
	END
	# As a network manager does, it waits for the device.
	cat >$units/network.service <<-END
		[Unit]
		Wants=network.target sys-subsystem-net-devices-eth0.device
		After=sys-subsystem-net-devices-eth0.device
		Before=network.target
		[Service]
		Type=oneshot
		ExecStart=/bin/ip link set eth0 up
	END
	printf '[Unit]\nAfter=network.target\n' >>$units/fail2ban.service
	cat >$units/checks.service <<-END
		[Unit]
		Wants=network.service fail2ban.service
		After=network.service fail2ban.service policer@eth0:egress.service
		[Service]
		ExecStart=/init
		StandardOutput=tty
	END
	systemctl --root=/ --quiet enable policer@eth0 policer@eth0:egress
}

# Emulation is slow, so only the journal and the network devices are set up.
thin_out() {
	rm -r /lib/systemd/system-generators
	find /lib/udev/rules.d -type f ! -name '99-*' -exec rm {} +
	find /lib/systemd/system/sysinit.target.wants -type l ! -name 'systemd-udev*' ! -name systemd-journald.service -exec rm {} +
	sed -i 's/^ExecStart=.*/ExecStart=udevadm trigger --subsystem-match=net --action=add/' /lib/systemd/system/systemd-udev-trigger.service
	printf '[Manager]\nDefaultTimeoutStartSec=10min\nDefaultTimeoutStopSec=10min\nDefaultDeviceTimeoutSec=10min\n' >/etc/systemd/system.conf
}

start_systemd() {
	/bin/busybox mkdir -p /busybox /newroot /var/lib $units
	/bin/busybox --install -s /busybox
	mount -t proc proc /proc
	mount -t devtmpfs devtmpfs /dev
	busybox depmod
	busybox modprobe -a virtio_pci virtio_net virtio_blk crc32c_generic ext4 sch_ingress cls_bpf
	echo root:x:0:0::/:/bin/sh >/etc/passwd
	echo root:x:0: >/etc/group
	echo ID=debian >/etc/os-release
	: >/etc/machine-id
	thin_out
	write_policies
	write_units
	# The units' mount namespaces cannot be rearranged on the initial file system.
	mount --bind / /newroot
	if ! mount -t ext4 /dev/vda /newroot/var/lib 2>/dev/null; then
		mkfs.ext4 -q /dev/vda && mount -t ext4 /dev/vda /newroot/var/lib
	fi
	cd /newroot && mount --move . /
	exec chroot . /lib/systemd/systemd --unit=checks.service --show-status=no
}

# expect WHAT PATTERN COMMAND...
expect() {
	local what=$1 pattern=$2 said
	shift 2
	if said=$("$@" 2>&1); echo "$said" | grep -qE -- "$pattern"; then
		echo "ok: $what"
	else
		printf 'FAIL: %s: want %s in:\n%s\n' "$what" "$pattern" "$said"
		journalctl --no-pager --unit 'policer*' --unit fail2ban
		poweroff -f
	fi
}

# This shell would take its own.
ip() { /bin/ip "$@"; }

scrape() { for try in $(seq 30); do wget -qO- 127.0.0.1:9876/metrics && break; sleep 1; done; }

connect() {
	ip netns add client
	ip link set eth1 netns client up
	ip address add 192.0.2.1/24 dev eth0
	for host in 2 3; do ip -n client address add 192.0.2.$host/24 dev eth1; done
}

# pings HOST COUNT BYTES
pings() { ip netns exec client ping -q -i 0.1 -W 3 -I "192.0.2.$1" -c "$2" -s "$3" 192.0.2.1; }

first_boot() {
	expect 'the policy is applied without a saved state' '^active' systemctl is-active policer@eth0
	expect 'the timer is set' 'OnUnitActiveUSec=5min' systemctl show policer-save@eth0:egress.timer
	systemctl start policer-metrics
	expect 'metrics are served' 'rule="quota"' scrape
	policer list add eth0 sshd 198.51.100.1 --for 1h
	policer list add eth0:egress out 198.51.100.2
	expect 'a quota is used in part' ' 3 received' pings 2 3 56
	expect 'a ban is earned' ' 0 received' pings 3 1 1200
	systemctl --no-block start reboot.target
}

second_boot() {
	expect 'the list is back before fail2ban starts' '198.51.100.1.*5[0-9]m.* left' cat /run/seen-by-fail2ban
	expect 'the egress list is back' 198.51.100.2 policer list show eth0:egress out
	expect 'the rest of the quota is left' ' 2 received' pings 2 5 56
	expect 'the ban holds' ' 0 received' pings 3 2 56
	expect 'the counters go on' '"quota","totals":."conform":.5,' sh -c 'policer save eth0 | zcat'
	expect 'only root reads the file' '^600 0$' stat -c '%a %u' $state
	policer list add eth0 sshd 198.51.100.3
	sed -i s/5min/1s/ $units/policer-save@eth0.timer.d/pace.conf
	systemctl daemon-reload
	expect 'the timer saves' 198.51.100.3 sh -c "for try in \$(seq 60); do zcat $state | grep 198.51.100.3 && break; sleep 1; done"
	while [ "$(systemctl is-active policer-save@eth0)" = activating ]; do sleep 1; done
	# A power cut: nothing is stopped, and nothing written out.
	echo b >/proc/sysrq-trigger
}

third_boot() {
	expect "the timer's save outlasts a power cut" 198.51.100.3 policer list show eth0 sshd
	expect 'the quota stays used up' ' 0 received' pings 2 2 56
	systemctl stop policer@eth0
	expect 'the timer stops with the unit' '^inactive' systemctl is-active policer-save@eth0.timer
	truncate -s 60 $state
	systemctl start policer@eth0
	expect 'a damaged file keeps no policy from being applied' ' 5 received' pings 2 7 56
	expect 'the journal names the damage' 'cut off' journalctl --no-pager --unit policer@eth0
	echo 'guest: tests passed'
	poweroff -f
}

[ $$ != 1 ] || start_systemd
echo >>/var/lib/boots
sync
connect
case $(wc -l </var/lib/boots) in
1) first_boot ;;
2) second_boot ;;
*) third_boot ;;
esac
