#!/bin/sh
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# Devices that exist already need the aliases of 99-policer.rules too.
	udevadm control --reload && udevadm trigger --subsystem-match=net --action=change || true
fi
