# shellcheck shell=bash
# What the scripts share: options, servers that never outlive the script, and the report.
# A script NAME.sh defines `usage`, and has its table in NAME.jq unless it sets `table`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
script=$(basename "$0" .sh)
target=${CARGO_TARGET_DIR:-$root/target}

# Each option or switch sets the variable of its name.
options=(--runs --duration --bin-dir --data-dir --port --broker-cpu --client-cpu --json)
switches=()
runs=3
duration=4s
bin_dir=
data_dir=$target
port=25700
broker_cpu=0
client_cpu=1
json=$target/$script.json
table=$script
scheme=amqp
shardmq_flags=()

common_usage() {
    cat <<END
  --runs N               runs of each scenario, of which the median counts ($runs)
  --duration TIME        of each run ($duration)
  --bin-dir DIR          use the shardmq and shardmq-loadgen there, and build nothing
  --data-dir DIR         on the disk to measure (target/)
  --port N               the first of up to five loopback ports to use ($port)
  --broker-cpu LIST      such as 0 or 2-9 ($broker_cpu)
  --client-cpu LIST      ($client_cpu)
  --json FILE            where to keep every figure (target/$script.json)
END
}

die() {
    echo "error: $*" >&2
    exit 2
}

# Also sets `scenarios` and `loadgen_flags`.
parse_arguments() {
    scenarios=()
    while (($#)); do
        local name=${1#--}
        if [[ " ${options[*]} " == *" $1 "* ]]; then
            (($# > 1)) || die "$1 needs a value"
            printf -v "${name//-/_}" %s "$2"
            shift
        elif [[ " ${switches[*]} " == *" $1 "* ]]; then
            printf -v "${name//-/_}" yes
        else
            case $1 in
                -h | --help) usage && common_usage && exit ;;
                --) shift && break ;;
                -*) die "unknown option $1; see --help" ;;
                *) scenarios+=("$1") ;;
            esac
        fi
        shift
    done
    loadgen_flags=("$@")
}

require() {
    command -v "$1" >/dev/null || die "$1 is needed${2:+ $2}"
}

listens() {
    (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

now_us() {
    echo "${EPOCHREALTIME//[!0-9]/}"
}

# The scheduler's account of a process's threads, which is exact where /proc/PID/stat has steps of 10 ms.
cpu_ns() {
    awk '{ sum += $1 } END { printf "%.0f", sum }' "/proc/$1"/task/*/schedstat
}

started=()

# start NAME PORT COMMAND...: runs a server on the broker's CPU, and waits until it listens.
# Sets `launched_us` to when it was run.
start() {
    local name=$1 port=$2 deadline=$((SECONDS + 120))
    shift 2
    # A port can outlive its last server for a moment.
    for _ in {1..20}; do
        listens "$port" || break
        sleep 0.1
    done
    ! listens "$port" || die "port $port is in use; choose others with --port"
    mkdir -p "$servers"
    # shellcheck disable=SC2034 # shards.sh reads it
    launched_us=$(now_us)
    taskset -c "$broker_cpu" "$@" >"$servers/$name.log" 2>&1 &
    started+=($!)
    until listens "$port"; do
        if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 20 "$servers/$name.log" >&2
            die "$name didn't start"
        fi
        sleep 0.001
    done
}

stop_latest() {
    kill "${started[-1]}" 2>/dev/null || true
    wait "${started[-1]}" || true
    unset 'started[-1]'
}

stop_servers() {
    while ((${#started[@]})); do
        stop_latest
    done
    rm -rf "$servers"
}

# start_shardmq SHARDS [FLAG...]: `shardmq_flags` take the place of the plain listener's, and must listen on `port`.
# Sets `shardmq_pid`, and makes it the only one of `brokers`: the generator's flags that name whom to measure.
start_shardmq() {
    local shards=$1
    shift
    start shardmq "$port" "$bin_dir/shardmq" "${shardmq_flags[@]:---listen=127.0.0.1:$port}" "$@" --shards "$shards" \
        --data-dir "$servers/shardmq" --http-listen off --metrics-listen off
    shardmq_pid=${started[-1]}
    # shellcheck disable=SC2034 # the scripts read it
    brokers=(--url "$scheme://127.0.0.1:$port#shardmq" --pid "$shardmq_pid")
}

loadgen() {
    "$bin_dir/shardmq-loadgen" "$@"
}

# measure NAME SCENARIO LOADGEN_FLAG...: adds the results to `figures` with NAME in place of SCENARIO, and leaves them
# in latest.json.
measure() {
    local name=$1
    shift
    echo "== $name" >&2
    echo '[]' >"$scratch/latest.json"
    loadgen run --duration "$duration" --runs "$runs" --quiet --json "$scratch/latest.json" "$@" "${loadgen_flags[@]}" \
        >&2 || status=$?
    jq --arg name "$name" --arg scenario "$1" 'map(.scenario |= $name + ltrimstr($scenario))' "$scratch/latest.json" \
        >>"$figures"
}

# Builds the binaries, and makes a scratch folder that goes with the script.
prepare() {
    require jq
    require taskset
    if [[ -z $bin_dir ]]; then
        cargo build --release --workspace --manifest-path "$root/Cargo.toml"
        bin_dir=$target/release
    fi
    mkdir -p "$data_dir" "$(dirname "$json")"
    scratch=$(mktemp -d "$(realpath "$data_dir")/$script.XXXXXX")
    servers=$scratch/servers figures=$scratch/figures.json status=0
    trap 'stop_servers; rm -rf "$scratch"' EXIT
    trap 'exit 130' INT TERM
    ulimit -n "$(ulimit -Hn)"
    # The generator inherits this.
    taskset -cp "$client_cpu" $$ >/dev/null
}

# Prints the table, and exits as the generator did if it ever failed.
report() {
    jq --slurp add "$figures" >"$json"
    echo
    jq --raw-output --from-file "$root/benches/$table.jq" "$json"
    exit "$status"
}
