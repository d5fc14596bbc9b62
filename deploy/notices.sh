#!/usr/bin/env bash
# Prints the licence notices of the crates that are linked into shardmq on this machine. Needs jq.
set -euo pipefail

cd "$(dirname "$0")/.."

# `cargo metadata` knows where the sources are, but it adds the features and crates that only the tests use.
linked=$(cargo tree --locked --package shardmq --edges normal,no-proc-macro --prefix none --format '{p}' | cut -d ' ' -f 1,2)
crates=$(cargo metadata --locked --format-version 1 --filter-platform host-tuple | jq --raw-output --arg linked "$linked" '
    .packages[] | select(.source and ("\(.name) v\(.version)" | IN($linked | split("\n")[])))
    | ["\(.name) \(.version)", "Licence: \(.license)", "Author: \(.authors[])", "Source: \(.repository // empty)"] as $heading
    | [.manifest_path, ($heading | join("\n"))] | @tsv')

cat <<END
shardmq contains these crates, unchanged. Each is followed by the notices that come with its source, also those of the
code that it bundles. Where there is a choice of licences, shardmq takes a permissive one.
END

while IFS=$'\t' read -r manifest heading; do
    printf '\n\n======== %b\n' "$heading"
    folder=$(dirname "$manifest")
    find "$folder" -type f -regextype posix-extended \
        -iregex '.*/((un)?licen[cs]e|copying|copyright|notice|authors)[^/]*' -printf '%P\n' | LC_ALL=C sort |
        while read -r file; do
            printf '\n-------- %s\n\n' "$file"
            cat "$folder/$file"
        done
done <<<"$crates"
