# shellcheck shell=bash
# Loads that differ from their neighbours in one thing, for cliffs.sh and sweep.sh. A case is named FAMILY-VALUE.
# shellcheck source=rabbitmq.sh
source "$(dirname "${BASH_SOURCE[0]}")/rabbitmq.sh"

runs=1
duration=1s
table=cases
rabbitmq=
switches+=(--rabbitmq)

# cases_usage DEFAULT_CASE...
cases_usage() {
    echo "A CASE is one of these, a whole family such as size, or a family with another value such as size-3KiB:"
    echo
    echo "$*" | fmt -w 116 | sed 's/^/  /'
    echo
    echo "  --rabbitmq             measure RabbitMQ too"
    rabbitmq_usage
}

# Sets `load` to the generator's arguments for a case, and `shards` and `broker_flags` to what shardmq starts with.
describe() {
    local value=${1#*-}
    shards=1 broker_flags=()
    case $1 in
        size-*)
            local bytes
            bytes=$(numfmt --from=auto "${value%B}")
            # Room for a few messages, however large.
            load=(large --size "$bytes" --window $((bytes < 1024 ? 1 << 20 : bytes < 1 << 20 ? 4 << 20 : 4 * bytes)))
            ;;
        headers-*) load=(work --size 256 --headers "$value") ;;
        prefetch-*) load=(work --prefetch "${value/unlimited/0}") ;;
        confirms-*) load=(durable --confirms "$value") ;;
        acks-*) load=(work --ack "$value") ;;
        consumers-*) load=(work --consumers "$value") ;;
        channels-*) load=(work --producers 1 --consumers 1 --channels "$value") ;;
        connections-*) load=(latency --rate 10k --ack each --producers "$value") ;;
        writes-batched) load=(work) ;;
        writes-frames) load=(work --frame-by-frame) ;;
        local-* | remote-*) shards=$value load=(work --queues 4 --placement "${1%-*}") ;;
        spin-*) broker_flags=(--spin-us "$value") load=(latency) ;;
        quiet-alone) load=(quiet) ;;
        quiet-firehose) load=(firehose) ;;
        quiet-backlog) load=(backlog-drain) ;;
        *) die "there is no case $1; see --help" ;;
    esac
}

# beside NAME URL PID: times a quiet queue for as long as `load` runs on the same broker.
beside() {
    local name=$1 broker=(--url "$2" --pid "$3") backlog=() probe
    if [[ ${load[0]} == backlog-drain ]]; then
        # About a second's worth.
        [[ $2 == *#shardmq ]] && backlog=(--messages 3M) || backlog=(--messages 50k)
        loadgen run backlog-fill --quiet "${broker[@]}" "${backlog[@]}" "${loadgen_flags[@]}" >&2 || status=$?
    fi
    "$bin_dir/shardmq-loadgen" run quiet --url "$2" --duration 0s --quiet --json "$scratch/quiet.json" >&2 &
    probe=$!
    started+=("$probe")
    # The two generators share a CPU, and the quiet one must never wait for it.
    (
        chrt --idle --pid 0 "$BASHPID"
        measure "$name, its neighbour" "${load[@]}" "${broker[@]}" "${backlog[@]}"
        exit "$status"
    ) || status=$?
    kill "$probe" || true
    wait "$probe" || status=$?
    unset 'started[-1]'
    jq --arg name "$name" 'map(.scenario = $name)' "$scratch/quiet.json" >>"$figures"
}

# run_cases DEFAULT_CASE...: those that the arguments chose, each on a fresh shardmq.
run_cases() {
    local chosen=() family name word index
    ((${#scenarios[@]})) || chosen=("$@")
    for word in "${scenarios[@]}"; do
        mapfile -t family < <(printf '%s\n' "$@" | grep -- "^$word-")
        chosen+=("${family[@]:-$word}")
    done
    # A wrong name should end the script before anything is measured.
    for name in "${chosen[@]}"; do
        describe "$name"
    done
    prepare
    [[ -z $rabbitmq ]] || start_rabbitmq
    for name in "${chosen[@]}"; do
        describe "$name"
        start_shardmq "$shards" "${broker_flags[@]}"
        [[ -z $rabbitmq || $name =~ ^(local|remote|spin)- ]] || add_rabbitmq
        if [[ $name == quiet-* && $name != quiet-alone ]]; then
            for ((index = 0; index < ${#brokers[@]}; index += 4)); do
                beside "$name" "${brokers[index + 1]}" "${brokers[index + 3]}"
            done
        else
            measure "$name" "${load[@]}" "${brokers[@]}"
        fi
        stop_latest
        rm -r "$servers/shardmq"
    done
}
