#!/usr/bin/env bash
# Measures what shards cost: CPU time for a message that crosses between them, start-up, and idling.
# The shard counts take turns, each time with a fresh broker, so that a machine which changes speed treats them alike.
set -euo pipefail
# shellcheck source=common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
    cat <<'END'
Usage: benches/shards.sh [OPTION...] [SCENARIO...] [-- LOADGEN_FLAG...]

Runs each scenario (work, many-queues) on one shard, and on two and eight with every message crossing.

END
}

parse_arguments "$@"
((${#scenarios[@]})) || scenarios=(work many-queues)
idle_seconds=2

# A port may listen before anyone serves it, so wait for the first byte of connection.start.
await_greeting() {
    { printf 'AMQP\0\0\11\1' >&0 && read -r -N 1 -t 20; } <>"/dev/tcp/127.0.0.1/$port" || die "shardmq didn't answer"
}

measure_shards() {
    local shards=$1 placement=remote scenario start_us idle_ns
    ((shards > 1)) || placement=local
    start_shardmq "$shards"
    await_greeting
    start_us=$(($(now_us) - launched_us))
    # Lets the shards go to sleep.
    sleep 0.5
    idle_ns=$(cpu_ns "$shardmq_pid")
    sleep "$idle_seconds"
    idle_ns=$(($(cpu_ns "$shardmq_pid") - idle_ns))
    jq --null-input "[{scenario: \"empty\", broker: \"$shards\",
        median: {start_us: $start_us, shard_busy: ($idle_ns / 1e9 / $idle_seconds / $shards)}}]" >>"$figures"
    for scenario in "${scenarios[@]}"; do
        measure "$scenario" "$scenario" --url "amqp://127.0.0.1:$port#$shards" --pid "$shardmq_pid" --runs 1 \
            --placement "$placement"
    done
    stop_servers
}

prepare
for ((run = 0; run < runs; run++)); do
    for shards in 1 2 8; do
        measure_shards "$shards"
    done
done
report
