#!/bin/sh
set -e

# In an upgrade the broker runs on, until the new version is in place.
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    deb-systemd-invoke stop shardmq.service
fi
