#!/usr/bin/env bash
# Runs programs that use real client libraries against a broker: pika, RabbitMQ's Java client and Celery.
#
#   tests/clients/run.sh                                         builds shardmq and starts it on a free port
#   tests/clients/run.sh amqp://guest:guest@127.0.0.1:5672/%2F   uses a broker that is running
#
# SHARDS sets the number of shards (4). Needs Python 3.10 or later with venv, a JDK of version 17 or
# later, and Debian's apt with its lists fetched. The libraries go into target/clients; nothing needs root.
set -euo pipefail

cd "$(dirname "$0")/../.."
here=tests/clients
target=${CARGO_TARGET_DIR:-target}
libraries=$target/clients
# shellcheck source=libraries.sh
source $here/libraries.sh

# Sets `broker` to the process id and `AMQP_URL` to where it listens.
start_broker() {
    # With a test among the targets, the dependencies are those that `cargo test` has built.
    cargo build --quiet --workspace --bin shardmq --test layering
    touch "$scratch/log"
    "$target/debug/shardmq" --listen 127.0.0.1:0 --shards "${SHARDS:-4}" --data-dir "$scratch/data" \
        --http-listen off --metrics-listen off \
        --log-format json 2>"$scratch/log" &
    broker=$!
    local address
    for _ in {1..300}; do
        address=$(sed -n '/"message":"listening"/s/.*"address":"\([^"]*\)".*/\1/p' "$scratch/log")
        if [[ $address ]]; then
            AMQP_URL=amqp://guest:guest@$address/%2F
            return
        fi
        kill -0 "$broker" || break
        sleep 0.1
    done
    echo "the broker did not start" >&2
    return 1
}

clean_up() {
    local status=$?
    if [[ $broker ]]; then
        kill "$broker" && wait "$broker" || status=1
        ((status == 0)) || cat "$scratch/log" >&2
    fi
    rm -rf "$scratch"
    exit $status
}

broker=
scratch=$(mktemp -d)
trap clean_up EXIT
install_python_libraries
install_java_libraries

export AMQP_URL=${1:-}
[[ $AMQP_URL ]] || start_broker

failed=0
"$libraries/venv/bin/python" $here/pika_patterns.py || failed=1
"$libraries/venv/bin/python" $here/doc_examples.py || failed=1
java --class-path "$class_path" $here/Patterns.java || failed=1
"$libraries/venv/bin/python" $here/celery_delay.py || failed=1
((failed == 0))
