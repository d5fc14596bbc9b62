#!/bin/sh
set -e

if [ "$1" = configure ]; then
    adduser --quiet --system --group --no-create-home --home /var/lib/shardmq shardmq
    # Only at the first installation, so that an upgrade undoes nobody's choices.
    if [ -z "$2" ]; then
        install -d -o shardmq -g shardmq -m 700 /var/lib/shardmq
        install -d -o root -g shardmq -m 750 /etc/shardmq
    fi
fi

case "$1" in configure | abort-upgrade | abort-deconfigure | abort-remove)
    # This is true for a new installation too.
    if deb-systemd-helper --quiet was-enabled shardmq.service; then
        deb-systemd-helper enable shardmq.service >/dev/null
    else
        deb-systemd-helper update-state shardmq.service >/dev/null
    fi
    if [ -d /run/systemd/system ]; then
        systemctl daemon-reload
        # A broker that can't start, as beside RabbitMQ, must not leave the package half installed.
        deb-systemd-invoke restart shardmq.service || echo "shardmq has not started: see journalctl -u shardmq" >&2
    fi
    ;;
esac
