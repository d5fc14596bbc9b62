#!/usr/bin/env bash
# Runs the same loads on shardmq and RabbitMQ, and prints the ratios beside their targets.
# Each scenario gets freshly started brokers, so that none inherits another's heap or files.
set -euo pipefail
# shellcheck source=rabbitmq.sh
source "$(dirname "${BASH_SOURCE[0]}")/rabbitmq.sh"

usage() {
    cat <<'END'
Usage: benches/compare.sh [OPTION...] [SCENARIO...] [-- LOADGEN_FLAG...]

Without scenarios, runs all that have a target. `shardmq-loadgen list` shows the others.
delayed, retry and expiry take the endings -paced (10,000 a second) and -10m (so many waiting), or both;
groups takes -1m. These four run on shardmq alone.

  --quorum               also run the durable loads on RabbitMQ's quorum queues, which sync
  --tls                  over TLS, with a certificate made by openssl (firehose, work, large and churn)
END
    rabbitmq_usage
}

quorum=
# compare.jq reads it.
export tls=
switches+=(--quorum --tls)
parse_arguments "$@"
[[ -z $tls || -z $rabbitmq_url ]] || die "--tls starts its own RabbitMQ, so it can't go with --rabbitmq-url"
if [[ $tls ]] && ((${#scenarios[@]} == 0)); then
    scenarios=(firehose work large churn)
elif ((${#scenarios[@]} == 0)); then
    scenarios=(firehose work durable durable-wide durable-single fanout topic headers many-queues large
        backlog churn latency latency-busy idle priorities dead-letter requeue get transactions rpc binding-churn
        stream stream-100 stream-backlog groups{,-1m} delayed{,-10m} {delayed,retry,expiry}-paced{,-10m})
fi

# It is its own authority.
make_certificate() {
    require openssl "to make a certificate"
    certificate=$scratch/certificate.pem key=$scratch/key.pem
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=compare \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
        -out "$certificate" -keyout "$key" 2>"$scratch/openssl.log" || die "$(<"$scratch/openssl.log")"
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
    local scenario=$1
    start_shardmq 1
    start_rabbitmq "${rabbitmq_settings[@]}"
    add_rabbitmq
    # The relay has no TLS.
    [[ $tls ]] || case $scenario in firehose | work | durable-single | topic | headers | large | churn | latency | latency-busy)
        start relay $((port + 2)) "$bin_dir/shardmq-loadgen" relay --listen "127.0.0.1:$((port + 2))"
        brokers+=(--url "amqp://127.0.0.1:$((port + 2))#relay" --pid "${started[-1]}")
        ;;
    esac
    measure "$scenario" "$scenario" "${brokers[@]}"
    cp "$scratch/latest.json" "$scratch/classic.json"
    if [[ $quorum && $scenario =~ ^(durable|backlog$) ]]; then
        measure "$scenario" "$scenario" --url "$(rabbitmq_address)#rabbitmq-quorum" --pid "$rabbitmq_pid" \
            --queue-type quorum
    fi
    stop_servers
    [[ $scenario == stream* ]] || measure_disk "$scratch/classic.json" >>"$figures"
}

# For what RabbitMQ lacks. Where a rate has a target, it takes turns with `durable` to be held against.
measure_alone() {
    local name=$1 flags=() run
    [[ $name != *-paced* ]] || flags+=(--rate 10k)
    [[ $name != *-10m ]] || flags+=(--waiting 10M)
    [[ $name != *-1m ]] || flags+=(--groups 1M)
    for ((run = 0; run < runs; run++)); do
        start_shardmq 1
        if [[ $name =~ ^(delayed|groups) && $name != *-paced* ]]; then
            measure "$name" durable --url "$scheme://127.0.0.1:$port#durable" --pid "$shardmq_pid" --runs 1
        fi
        measure "$name" "${name%%-*}" "${brokers[@]}" "${flags[@]}" --runs 1
        stop_servers
    done
}

prepare
rabbitmq_settings=()
if [[ $tls ]]; then
    make_certificate
    scheme=amqps
    shardmq_flags=(--listen 127.0.0.1:0 --tls-listen "127.0.0.1:$port" --tls-cert "$certificate" --tls-key "$key")
    rabbitmq_settings=("listeners.tcp = none" "listeners.ssl.1 = 127.0.0.1:$((port + 1))"
        "ssl_options.certfile = $certificate" "ssl_options.keyfile = $key" "ssl_options.verify = verify_none")
    loadgen_flags+=(--tls-ca "$certificate")
fi
for scenario in "${scenarios[@]}"; do
    case $scenario in
        delayed* | retry* | expiry* | groups*) measure_alone "$scenario" ;;
        *) compare "$scenario" ;;
    esac
done
report
