#!/bin/sh
set -e

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi

if [ "$1" = purge ]; then
    deb-systemd-helper purge shardmq.service >/dev/null
    if [ -d /var/lib/shardmq ]; then
        echo "The messages in /var/lib/shardmq and the user shardmq are kept."
    fi
fi
