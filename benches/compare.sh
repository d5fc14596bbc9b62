#!/usr/bin/env bash
# Runs the same loads on shardmq and RabbitMQ, and prints the ratios beside their targets.
# Each scenario gets freshly started brokers, so that none inherits another's heap or files.
set -euo pipefail
# shellcheck source=common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
    cat <<'END'
Usage: benches/compare.sh [OPTION...] [SCENARIO...] [-- LOADGEN_FLAG...]

Without scenarios, runs all that have a target. `shardmq-loadgen list` shows the others.

  --quorum               also run the durable loads on RabbitMQ's quorum queues, which sync
  --tls                  over TLS, with a certificate made by openssl (firehose, work, large and churn)
  --rabbitmq-prefix DIR  a conda environment that has RabbitMQ; also $RABBITMQ_PREFIX
                         (default: install it with micromamba into target/)
  --rabbitmq-url URL     use a RabbitMQ that is running; also $RABBITMQ_URL
  --rabbitmq-pid PID     its process, to measure its CPU and memory
END
}

rabbitmq_version=4.2.5
rabbitmq_prefix=${RABBITMQ_PREFIX:-}
rabbitmq_url=${RABBITMQ_URL:-}
rabbitmq_pid=0
quorum=
# compare.jq reads it.
export tls=
options+=(--rabbitmq-prefix --rabbitmq-url --rabbitmq-pid)
switches+=(--quorum --tls)
parse_arguments "$@"
[[ -z $tls || -z $rabbitmq_url ]] || die "--tls starts its own RabbitMQ, so it can't go with --rabbitmq-url"
if [[ $tls ]] && ((${#scenarios[@]} == 0)); then
    scenarios=(firehose work large churn)
elif ((${#scenarios[@]} == 0)); then
    scenarios=(firehose work durable durable-wide durable-single fanout topic headers many-queues large
        backlog churn latency latency-busy idle priorities dead-letter requeue get transactions rpc binding-churn)
fi
rabbitmq_port=$((port + 1)) relay_port=$((port + 2))
epmd_port=$((port + 3)) distribution_port=$((port + 4))

# It is its own authority.
make_certificate() {
    require openssl "to make a certificate"
    certificate=$scratch/certificate.pem key=$scratch/key.pem
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=compare \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
        -out "$certificate" -keyout "$key" 2>"$scratch/openssl.log" || die "$(<"$scratch/openssl.log")"
}

start_rabbitmq() {
    local home=$servers/rabbitmq
    mkdir "$home"
    if [[ $tls ]]; then
        printf '%s\n' "listeners.tcp = none" "listeners.ssl.1 = 127.0.0.1:$rabbitmq_port" \
            "ssl_options.certfile = $certificate" "ssl_options.keyfile = $key" "ssl_options.verify = verify_none"
    else
        echo "listeners.tcp.1 = 127.0.0.1:$rabbitmq_port"
    fi >"$home/rabbitmq.conf"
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
    local scenario=$1 brokers
    start_shardmq 1 "${shardmq_flags[@]}"
    brokers=(--url "$scheme://127.0.0.1:$port#shardmq" --pid "${started[-1]}")
    [[ -n $rabbitmq_url ]] || start_rabbitmq
    local rabbitmq=${rabbitmq_url:-$scheme://127.0.0.1:$rabbitmq_port}
    brokers+=(--url "$rabbitmq#rabbitmq" --pid "$rabbitmq_pid")
    # The relay has no TLS.
    [[ $tls ]] || case $scenario in firehose | work | topic | headers | large | churn | latency | latency-busy)
        start relay "$relay_port" "$bin_dir/shardmq-loadgen" relay --listen "127.0.0.1:$relay_port"
        brokers+=(--url "amqp://127.0.0.1:$relay_port#relay" --pid "${started[-1]}")
        ;;
    esac
    measure "$scenario" "${brokers[@]}" --runs "$runs"
    cp "$scratch/latest.json" "$scratch/classic.json"
    if [[ $quorum && $scenario =~ ^(durable|backlog$) ]]; then
        measure "$scenario" --url "$rabbitmq#rabbitmq-quorum" --pid "$rabbitmq_pid" --runs "$runs" --queue-type quorum
    fi
    stop_servers
    measure_disk "$scratch/classic.json" >>"$figures"
}

prepare
scheme=amqp shardmq_flags=()
if [[ $tls ]]; then
    make_certificate
    scheme=amqps
    shardmq_flags=(--listen 127.0.0.1:0 --tls-listen "127.0.0.1:$port" --tls-cert "$certificate" --tls-key "$key")
    loadgen_flags+=(--tls-ca "$certificate")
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

for scenario in "${scenarios[@]}"; do
    compare "$scenario"
done
report
