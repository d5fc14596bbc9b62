#!/usr/bin/env bash
# Runs the same loads on shardmq and RabbitMQ, and prints the ratios beside their targets.
# Each scenario gets freshly started brokers, so that none inherits another's heap or files.
set -euo pipefail

usage() {
    cat <<'END'
Usage: benches/compare.sh [OPTION...] [SCENARIO...] [-- LOADGEN_FLAG...]

Without scenarios, runs all that have a target. `shardmq-loadgen list` shows the others.

  --runs N               runs of each scenario, of which the median counts (3)
  --duration TIME        of each run (4s)
  --rabbitmq-prefix DIR  a conda environment that has RabbitMQ; also $RABBITMQ_PREFIX
                         (default: install it with micromamba into target/)
  --rabbitmq-url URL     use a RabbitMQ that is running; also $RABBITMQ_URL
  --rabbitmq-pid PID     its process, to measure its CPU and memory
  --bin-dir DIR          use the shardmq and shardmq-loadgen there, and build nothing
  --data-dir DIR         on the disk to measure (target/)
  --port N               the first of five loopback ports to use (25700)
  --broker-cpu N         (0)
  --client-cpu N         (1)
  --json FILE            where to keep every figure (target/compare.json)
END
}

die() {
    echo "error: $*" >&2
    exit 2
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
rabbitmq_version=4.2.5
rabbitmq_prefix=${RABBITMQ_PREFIX:-}
rabbitmq_url=${RABBITMQ_URL:-}
rabbitmq_pid=0
runs=3
duration=4s
bin_dir=
data_dir=$target
port=25700
broker_cpu=0
client_cpu=1
json=$target/compare.json
scenarios=()

while (($#)); do
    case $1 in
        -h | --help) usage && exit ;;
        --) shift && break ;;
        --runs | --duration | --rabbitmq-prefix | --rabbitmq-url | --rabbitmq-pid | --bin-dir | --data-dir | \
            --port | --broker-cpu | --client-cpu | --json)
            (($# > 1)) || die "$1 needs a value"
            option=${1#--}
            printf -v "${option//-/_}" %s "$2"
            shift
            ;;
        -*) die "unknown option $1; see --help" ;;
        *) scenarios+=("$1") ;;
    esac
    shift
done
loadgen_flags=("$@")
if ((${#scenarios[@]} == 0)); then
    scenarios=(firehose work durable durable-wide durable-single fanout topic headers many-queues large
        backlog churn latency latency-busy idle)
fi
shardmq_port=$port rabbitmq_port=$((port + 1)) relay_port=$((port + 2))
epmd_port=$((port + 3)) distribution_port=$((port + 4))

require() {
    command -v "$1" >/dev/null || die "$1 is needed${2:+ $2}"
}

listens() {
    (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

started=()

# start NAME PORT COMMAND...: runs a server on the broker's CPU, and waits until it listens.
start() {
    local name=$1 port=$2 deadline=$((SECONDS + 120))
    shift 2
    ! listens "$port" || die "port $port is in use; choose others with --port"
    taskset -c "$broker_cpu" "$@" >"$servers/$name.log" 2>&1 &
    started+=($!)
    until listens "$port"; do
        if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 20 "$servers/$name.log" >&2
            die "$name didn't start"
        fi
        sleep 0.05
    done
}

stop_servers() {
    while ((${#started[@]})); do
        kill "${started[-1]}" 2>/dev/null || true
        wait "${started[-1]}" || true
        unset 'started[-1]'
    done
    rm -rf "$servers"
}

start_rabbitmq() {
    local home=$servers/rabbitmq
    mkdir "$home"
    echo "listeners.tcp.1 = 127.0.0.1:$rabbitmq_port" >"$home/rabbitmq.conf"
    echo '[].' >"$home/plugins"
    # Erlang would start its own port mapper as a daemon, which would outlive this script.
    start epmd "$epmd_port" "$rabbitmq_prefix/bin/epmd" -address 127.0.0.1 -port "$epmd_port"
    start rabbitmq "$rabbitmq_port" env PATH="$rabbitmq_prefix/bin:$PATH" HOME="$home" \
        ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT="$epmd_port" \
        RABBITMQ_NODENAME=compare@localhost RABBITMQ_DIST_PORT="$distribution_port" \
        RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='-kernel inet_dist_use_interface {127,0,0,1}' \
        RABBITMQ_CONFIG_FILE="$home/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$home/plugins" \
        RABBITMQ_MNESIA_BASE="$home/data" RABBITMQ_LOG_BASE="$home/log" RABBITMQ_PID_FILE="$home/pid" \
        "$rabbitmq_prefix/bin/rabbitmq-server"
    rabbitmq_pid=$(<"$home/pid")
}

loadgen() {
    taskset -c "$client_cpu" "$bin_dir/shardmq-loadgen" "$@"
}

# Adds the disk's limit for each of the results that wait for syncs, written in either way.
measure_disk() {
    local results=$1 scenario size batch direct
    jq -r '.[] | select(.broker == "shardmq") | .settings as $s | select($s.persistent and $s.confirms > 0)
        | select(.scenario != "backlog-drain") | "\(.scenario) \($s.size) \($s.confirms * $s.producers)"' "$results" |
        while read -r scenario size batch; do
            for direct in "" --direct; do
                loadgen disk "$scratch" --size "$size" --batch "$batch" --duration "$duration" --json $direct |
                    jq --arg scenario "$scenario" '[{$scenario, broker: "disk", median: .}]' || true
            done
        done
}

compare() {
    local scenario=$1 results=$scratch/results.json brokers
    mkdir "$servers"
    start shardmq "$shardmq_port" \
        "$bin_dir/shardmq" --listen "127.0.0.1:$shardmq_port" --shards 1 --data-dir "$servers/shardmq" \
            --http-listen off --metrics-listen off
    brokers=(--url "amqp://127.0.0.1:$shardmq_port#shardmq" --pid "${started[-1]}")
    [[ -n $rabbitmq_url ]] || start_rabbitmq
    brokers+=(--url "${rabbitmq_url:-amqp://127.0.0.1:$rabbitmq_port}#rabbitmq" --pid "$rabbitmq_pid")
    case $scenario in firehose | work | topic | headers | large | churn | latency | latency-busy)
        start relay "$relay_port" "$bin_dir/shardmq-loadgen" relay --listen "127.0.0.1:$relay_port"
        brokers+=(--url "amqp://127.0.0.1:$relay_port#relay" --pid "${started[-1]}")
        ;;
    esac
    echo '[]' >"$results"
    loadgen run "$scenario" "${brokers[@]}" --runs "$runs" --duration "$duration" --quiet --json "$results" \
        "${loadgen_flags[@]}" >&2 || status=$?
    stop_servers
    { cat "$results" && measure_disk "$results"; } >>"$scratch/all.json"
}

require jq
require taskset
if [[ -z $bin_dir ]]; then
    cargo build --release --workspace --manifest-path "$root/Cargo.toml"
    bin_dir=$target/release
fi
if [[ -z $rabbitmq_url && -z $rabbitmq_prefix ]]; then
    rabbitmq_prefix=$target/rabbitmq-$rabbitmq_version
    if [[ ! -x $rabbitmq_prefix/bin/rabbitmq-server ]]; then
        require micromamba "to install RabbitMQ; or give --rabbitmq-prefix or --rabbitmq-url"
        micromamba create --yes --quiet --prefix "$rabbitmq_prefix" --channel conda-forge \
            "rabbitmq-server=$rabbitmq_version"
    fi
fi
[[ -n $rabbitmq_url ]] || rabbitmq_prefix=$(realpath -e "$rabbitmq_prefix")

mkdir -p "$data_dir" "$(dirname "$json")"
scratch=$(mktemp -d "$(realpath "$data_dir")/compare.XXXXXX")
servers=$scratch/servers
trap 'stop_servers; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
ulimit -n "$(ulimit -Hn)"

status=0
for scenario in "${scenarios[@]}"; do
    compare "$scenario"
done
jq --slurp add "$scratch/all.json" >"$json"
echo
jq --raw-output --from-file "$root/benches/compare.jq" "$json"
exit "$status"
