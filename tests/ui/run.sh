#!/usr/bin/env bash
# Checks the web interface.
#
#   tests/ui/run.sh                    builds shardmq, and drives its pages in headless Chromium
#   tests/ui/run.sh lint               runs the linter, the formatter's check and the type checker
#   tests/ui/run.sh screenshots DIR    saves every page: empty and busy, light and dark, wide and narrow
#
# With FROM_SOURCE=1, nothing is built, and scripts and styles are read from src/admin/ui, not from the binary.
# Needs Node.js 20 or later with npm, and `chromium` on the PATH or in CHROMIUM. The libraries go into
# tests/ui/node_modules; nothing needs root.
set -euo pipefail

folder=$(realpath -m "${2:-.}")
cd "$(dirname "$0")/../.."
here=tests/ui
tools=$here/node_modules

if ! cmp -s $here/package-lock.json $tools/installed.json; then
    npm --prefix $here ci --ignore-scripts --no-audit --no-fund --loglevel error
    cp $here/package-lock.json $tools/installed.json
fi

prepare_browser_and_broker() {
    CHROMIUM=$(command -v "${CHROMIUM:-chromium}") || { echo "chromium is not installed" >&2 && exit 1; }
    [[ ${FROM_SOURCE:-} ]] || cargo build --quiet --workspace --bin shardmq --test layering
    export CHROMIUM SHARDMQ=${CARGO_TARGET_DIR:-target}/debug/shardmq
}

case ${1:-test} in
    lint)
        cd $here
        node_modules/.bin/biome ci --error-on-warnings . ../../src/admin/ui ../../benches/clients
        node_modules/.bin/tsc
        ;;
    test)
        prepare_browser_and_broker
        node --test-reporter spec $here/all.test.js
        ;;
    screenshots)
        prepare_browser_and_broker
        node $here/screenshots.js "$folder"
        ;;
    *)
        echo "usage: $0 [lint | screenshots DIR]" >&2
        exit 2
        ;;
esac
