#!/usr/bin/env bash
# `trunsum train`, with three of its settings as variables.
#
#   recipes/train.sh corpora.yaml WORK [flags for fairseq-train]
#
# PRECISION is --precision, VOCAB is --vocab, and PREPARE holds more flags of `prepare`.
set -euo pipefail
if (($# < 2)); then
    echo "usage: $0 corpora.yaml WORK [flags for fairseq-train]" >&2
    exit 2
fi
# shellcheck source=recipes/lock.sh
. "$(dirname "$0")/lock.sh" # it checks that trunsum is on the PATH
[[ " $* " != *\ --[fb][pf]16\ * ]] || PRECISION=''
# shellcheck disable=SC2086
exec trunsum train "$1" "$2" ${PRECISION:+"--precision=$PRECISION"} ${VOCAB:+"--vocab=$VOCAB"} \
    ${PREPARE:-} "${@:3}"
