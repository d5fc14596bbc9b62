#!/usr/bin/env bash
# Measures how the settings that tuning.md gives advice on change the rate. plot.sh draws the results.
set -euo pipefail
# shellcheck source=cases.sh
source "$(dirname "${BASH_SOURCE[0]}")/cases.sh"

cases=(prefetch-{1,3,10,30,100,300,1000} confirms-{1,3,10,30,100,300,1000,3000}
    size-{16,64,256,1KiB,4KiB,16KiB,64KiB,256KiB,1MiB} spin-{0,25,50,100,200})

usage() {
    printf 'Usage: benches/sweep.sh [OPTION...] [CASE...] [-- LOADGEN_FLAG...]\n\n'
    cases_usage "${cases[@]}"
}

parse_arguments "$@"
run_cases "${cases[@]}"
report
