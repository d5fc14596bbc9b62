#!/usr/bin/env bash
# Compares the brokers' CPU time for a message under real client libraries, which write in small pieces.
#
# Each program in clients/ takes a URL and a number of seconds. It publishes 1,000 messages of 256 B on one connection,
# consumes, checks and acks them one by one on another, and repeats. At the end it prints how many there were.
set -euo pipefail
# shellcheck source=rabbitmq.sh
source "$(dirname "${BASH_SOURCE[0]}")/rabbitmq.sh"
# shellcheck source=../tests/clients/libraries.sh
source "$root/tests/clients/libraries.sh"

usage() {
    cat <<'END'
Usage: benches/clients.sh [OPTION...] [CLIENT...]

The clients are pika, amqplib, go and java. They need Python with venv, Node.js with npm, Go, and a JDK; their
libraries go into target/clients. The duration is in whole seconds.

END
    rabbitmq_usage
}

runs=1
duration=3s
amqplib_version=2.4.4
parse_arguments "$@"
((${#scenarios[@]})) || scenarios=(pika amqplib go java)
((${#loadgen_flags[@]} == 0)) || die "the generator takes no part here, so it takes no flags"
[[ $duration =~ ^[1-9][0-9]*s$ ]] || die "--duration takes whole seconds, such as 3s"
[[ -z $rabbitmq_url || $rabbitmq_pid != 0 ]] || die "--rabbitmq-url needs --rabbitmq-pid here"
libraries=$target/clients programs=$root/benches/clients

# Fetches and builds what a client needs, and sets `program` to its command.
build() {
    case $1 in
        pika)
            install_python_libraries
            # BlockingConnection is deprecated, and what most programs use.
            program=("$libraries/venv/bin/python" -W ignore::DeprecationWarning "$programs/load.py")
            ;;
        amqplib)
            [[ -d $libraries/amqplib-$amqplib_version ]] ||
                npm install --silent --prefix "$libraries/amqplib-$amqplib_version" "amqplib@$amqplib_version"
            program=(env NODE_PATH="$libraries/amqplib-$amqplib_version/node_modules" node "$programs/load.cjs")
            ;;
        go)
            unpack_debian gocode golang-github-rabbitmq-amqp091-go-dev
            GO111MODULE=off GOPATH=$(realpath "$libraries/gocode") go build -o "$libraries/load" "$programs/load.go"
            program=("$libraries/load")
            ;;
        java)
            install_java_libraries
            javac --class-path "$class_path" -d "$libraries/classes" "$programs/Load.java"
            program=(java --class-path "$class_path:$libraries/classes" Load)
            ;;
        *) die "there is no client $1; see --help" ;;
    esac
}

# time_client CLIENT URL#LABEL PID
time_client() {
    local before_ns count
    echo "== $1 on ${2##*#}" >&2
    before_ns=$(cpu_ns "$3")
    count=$("${program[@]}" "${2%#*}" "${duration%s}") || die "$1 failed on ${2##*#}"
    jq --null-input "[{scenario: \"$1\", broker: \"${2##*#}\", median: {rate: ($count / ${duration%s}),
        broker_cpu_us: ($(($(cpu_ns "$3") - before_ns)) / 1e3 / $count)}}]" >>"$figures"
}

prepare
start_shardmq 1
start_rabbitmq
add_rabbitmq
for client in "${scenarios[@]}"; do
    build "$client"
    for ((run = 0; run < runs; run++)); do
        time_client "$client" "${brokers[1]}" "$shardmq_pid"
        time_client "$client" "${brokers[5]}" "$rabbitmq_pid"
    done
done
report
