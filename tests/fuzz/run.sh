#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh connection|store [SECONDS]
# Needs cargo-fuzz and a C++ compiler. What it builds, learns and finds is under target/fuzz.
set -euo pipefail

cd "$(dirname "$0")/../.."
target=${1:?name a target: connection or store}
out=${CARGO_TARGET_DIR:-target}/fuzz
mkdir -p "$out/corpus/$target"
# Noise is a valid input, and a long one gets further than libFuzzer's first few bytes.
for seed in {1..32}; do
    head --bytes $((seed * 64)) /dev/urandom >"$out/corpus/$target/noise-$seed"
done
# The broker's own versions of its dependencies.
cp Cargo.lock tests/fuzz/

# Sanitizers need a nightly compiler, and the code that runs here has no `unsafe`.
exec cargo fuzz run --fuzz-dir tests/fuzz --target-dir "$out" --dev --sanitizer none "$target" "$out/corpus/$target" -- \
    -max_total_time="${2:-240}" -max_len=4096 -len_control=0 -timeout=60 -artifact_prefix="$out/$target-"
