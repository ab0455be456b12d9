#!/usr/bin/env bash
# From saved news pages to prepared data. A rerun does it all again, with any new pages.
#
#   recipes/news-corpus/run.sh PAGES WORK LANGUAGE [flags for trunsum-preprocess clean]
set -euo pipefail
if (($# < 3)); then
    echo "usage: $0 PAGES WORK LANGUAGE [flags for trunsum-preprocess clean]" >&2
    exit 2
fi
pages=$1 work=$2 language=$3
shift 3

# shellcheck source=recipes/lock.sh
. "$(dirname "$0")/../lock.sh"
lock_work_directory "$work"
trunsum recipe check-untrained "$work"

echo "== Extracting $pages to $work/extracted.jsonl"
trap 'rm -f "$work/extracted.partial"' EXIT
trunsum-preprocess extract "$pages" --allow-failures >"$work/extracted.partial"
mv "$work/extracted.partial" "$work/extracted.jsonl"

echo "== Cleaning and splitting into $work/corpus"
trunsum-preprocess clean "$work/extracted.jsonl" --lang "$language" -o "$work/corpus" "$@"

echo "== Preparing $work/data"
trunsum-preprocess prepare "$work/corpus/corpora.yaml" "$work/data"
