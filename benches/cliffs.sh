#!/usr/bin/env bash
# Looks for loads off the beaten path on which a message costs far more than on their neighbours.
set -euo pipefail
# shellcheck source=cases.sh
source "$(dirname "${BASH_SOURCE[0]}")/cases.sh"

cases=(size-{0,16,256,4KiB,64KiB,1MiB,16MiB,64MiB} headers-{0,20} prefetch-{unlimited,500,10,1} acks-{each,shuffled}
    consumers-{4,1000} channels-{1,1000} connections-{1,10k} writes-{batched,frames} local-{1,2,4,8} remote-{2,4,8}
    quiet-{alone,firehose,backlog})

usage() {
    printf 'Usage: benches/cliffs.sh [OPTION...] [CASE...] [-- LOADGEN_FLAG...]\n\n'
    cases_usage "${cases[@]}"
}

parse_arguments "$@"
run_cases "${cases[@]}"
report
