# shellcheck shell=bash
# common.sh, and a RabbitMQ to measure beside shardmq: one that is running, or one that is installed and started here.
# shellcheck source=common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

rabbitmq_version=4.2.5
rabbitmq_prefix=${RABBITMQ_PREFIX:-}
rabbitmq_url=${RABBITMQ_URL:-}
rabbitmq_pid=0
options+=(--rabbitmq-prefix --rabbitmq-url --rabbitmq-pid)

rabbitmq_usage() {
    cat <<'END'
  --rabbitmq-prefix DIR  a conda environment that has RabbitMQ; also $RABBITMQ_PREFIX
                         (default: install it with micromamba into target/)
  --rabbitmq-url URL     use a RabbitMQ that is running (pin it to the same CPU); also $RABBITMQ_URL
  --rabbitmq-pid PID     its process, to measure its CPU and memory
END
}

install_rabbitmq() {
    if [[ -z $rabbitmq_prefix ]]; then
        rabbitmq_prefix=$target/rabbitmq-$rabbitmq_version
        if [[ ! -x $rabbitmq_prefix/bin/rabbitmq-server ]]; then
            require micromamba "to install RabbitMQ; or give --rabbitmq-prefix or --rabbitmq-url"
            micromamba create --yes --quiet --prefix "$rabbitmq_prefix" --channel conda-forge \
                "rabbitmq-server=$rabbitmq_version"
        fi
    fi
    rabbitmq_prefix=$(realpath -e "$rabbitmq_prefix")
}

# start_rabbitmq [SETTING...]: unless one is running. Settings take the place of the plain listener's, and must
# listen on `port + 1`. Sets `rabbitmq_pid`.
# shellcheck disable=SC2120 # most scripts give none
start_rabbitmq() {
    [[ -z $rabbitmq_url ]] || return 0
    install_rabbitmq
    local home=$servers/rabbitmq rabbitmq_port=$((port + 1)) epmd_port=$((port + 3)) distribution_port=$((port + 4))
    mkdir -p "$home"
    (($#)) || set -- "listeners.tcp.1 = 127.0.0.1:$rabbitmq_port"
    printf '%s\n' "$@" "max_message_size = $((128 << 20))" >"$home/rabbitmq.conf"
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

rabbitmq_address() {
    echo "${rabbitmq_url:-$scheme://127.0.0.1:$((port + 1))}"
}

add_rabbitmq() {
    brokers+=(--url "$(rabbitmq_address)#rabbitmq" --pid "$rabbitmq_pid")
}
