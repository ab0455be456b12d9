#!/usr/bin/env bash
# The GPU tests and benchmarks, also for a GPU machine without a network.
#
#   benchmarks/gpu.sh pack CORPORA    beforehand, with a network: gathers wheels and data in $PACK
#   benchmarks/gpu.sh [STAGE...]      those of STAGES below; by default all of them
#
# Stages joined by + run at once, and take turns for their timings. They must be of different suites.
# Each stage stops within 10 minutes. Run it again to resume.
# QUICK=1 is a smoke test for any device.
# shellcheck disable=SC2329 # the stages are called by name
set -euo pipefail
cd "$(dirname "$0")/.."
PACK=${PACK:-runs/gpu/pack} WORK=${WORK:-runs/gpu/work} RESULTS=${RESULTS:-runs/gpu/results}
mkdir -p "$WORK"
WORK=$(realpath "$WORK")
data=vocab-32000/data checkpoint=$WORK/decode${QUICK:+-quick}/checkpoint_last.pt
STAGES=(tests+peer warm+t5 peer_large big features compiled base large decode finetune imported)

# What a standard PyTorch image lacks. It must have NumPy, sentencepiece, sacrebleu, safetensors,
# transformers 5, accelerate, scikit-learn, psutil, pytest, pytest-xdist, hypothesis, and the small
# libraries that those need.
WHEELS=(fairseq-fixed hydra-core omegaconf bitarray cffi pycparser nltk defusedxml tensorboardX
    babel xopen isal zlib-ng backports.zstd xxhash filelock langcodes py3langid
    anyascii rapidfuzz unicode-rbnf)
SOURCES=(antlr4-python3-runtime rouge-score) # pure Python, and published without wheels

build_pack() {
    rm -rf "$PACK/wheels" && mkdir -p "$PACK/wheels"
    python -m pip freeze --exclude-editable >"$WORK/versions.txt"
    local pip=(--quiet --no-deps --constraint "$WORK/versions.txt")
    python -m pip download "${pip[@]}" --dest "$PACK/wheels" --only-binary :all: \
        --python-version 3.12 --platform=manylinux{_2_28,2014}_x86_64 "${WHEELS[@]}"
    # fairseq's examples are large, and unused.
    zip --quiet --delete "$PACK"/wheels/fairseq*.whl 'fairseq/examples/*'
    # trunsum's wheel is for its commands. The checkout comes first on the path, so edits count.
    python -m pip wheel "${pip[@]}" --wheel-dir "$PACK/wheels" "${SOURCES[@]}" .
    rm -rf "$PACK/corpora" && mkdir "$PACK/corpora"
    cp -R --no-preserve=mode "$1"/{de-en,en,ne,bo} "$PACK/corpora"
    # No benchmark reads these, and they are large.
    rm -rf "$PACK"/corpora/{de-en,ne,bo}/extra*
    du -sh "$PACK"
}

install_pack() {
    export PYTHONPATH=$PWD:$WORK/site PATH=$WORK/site/bin:$PATH PYTHONUNBUFFERED=1
    command -v fairseq-train >/dev/null ||
        python -m pip install --quiet --no-index --no-deps --target "$WORK/site" "$PACK"/wheels/*
    python -m benchmarks.corpora "$PACK/corpora" "$WORK" 32000
    mkdir -p "$RESULTS"
}

# Interrupts rather than kills, so that the results so far are printed.
run_until_deadline() { timeout --signal INT $((deadline - SECONDS)) "$@"; }

run_benchmark() {
    run_until_deadline python -m benchmarks "$@" --work "$WORK" --out "$RESULTS" --time-limit 420 \
        ${QUICK:+--quick}
}

stage_tests() {
    # pytest's cache lets a second run start with what failed.
    # The shared lock postpones the timings of a concurrent stage.
    run_until_deadline flock --shared "$WORK/turns" python -m pytest --quiet --failed-first \
        --numprocesses auto --maxprocesses 10 --dist worksteal --tb short ${QUICK:+--collect-only} \
        --deselect tests/kernels/test_compilation.py --continue-on-collection-errors \
        tests/{kernels,doctor/test_kernels.py,models,training,serialization,decode,pretrained} tests/plugin/test_*.py \
        tests/plugin/patches/test_ranks.py::test_ranks_on_gpus_replay_graphs 2>&1 | tee "$RESULTS/tests.log"
}
stage_peer() {
    run_benchmark train --plan gpu --together --workloads sentences/base/4096 \
        --systems trunsum pytorch-graph \
        trunsum-{bf16,side-stream,optimizer-graph,attention-dropout,muon,pointer}
}
stage_peer_large() {
    run_benchmark train --plan gpu --together --workloads sentences/base/16384 \
        --systems trunsum-{bf16,side-stream} pytorch-graph
}
stage_features() {
    run_benchmark train --plan gpu --together --workloads {mix,articles}/base/4096 \
        --systems trunsum trunsum-{attention-dropout,muon,pointer}
}
stage_base() { run_benchmark train --plan gpu --together --workloads '*/base/4096'; }
stage_large() { run_benchmark train --plan gpu --together --workloads '*/base/16384'; }
stage_big() { run_benchmark train --plan gpu --together --workloads big; }

stage_model() {
    # A checkpoint is too large for the pack, so one is trained here. Its validation also
    # compiles the kernels that a search needs.
    local size=(--arch trunsum_small --fp16 --max-tokens 16384 --max-update 2500)
    [[ -z ${QUICK:-} ]] || size=(--arch trunsum_tiny --max-tokens 512 --max-update 2)
    [[ -f $checkpoint ]] ||
        run_until_deadline fairseq-train "$WORK/$data" --user-dir trunsum --task trunsum \
        "${size[@]}" --criterion trunsum_loss --label-smoothing 0.1 --optimizer trunsum_muon \
        --adam-betas '(0.9, 0.98)' --lr 4e-3 --lr-scheduler inverse_sqrt --warmup-updates 200 \
        --clip-norm 1 --valid-beam 1 --validate-interval 1000 --distributed-world-size 1 \
        --save-dir "${checkpoint%/*}" --save-interval 1000 --no-epoch-checkpoints \
        --no-save-optimizer-state >"$WORK/decode.log"
}

stage_decode() {
    stage_model || return
    run_benchmark decode --checkpoint "$checkpoint" --data "$WORK/$data" \
        --systems stock trunsum-generate
}

# These suites make their own random models, with a tokenizer for the pack's text.
run_hf_benchmark() { run_benchmark "$@" --plan gpu --corpora "$PACK/corpora"; }
stage_t5() {
    run_hf_benchmark finetune --together --workloads 'articles/flan-t5-base/*' \
        --systems trunsum 'trainer*'
}
stage_warm() { run_hf_benchmark warm --together; }
stage_finetune() { run_hf_benchmark finetune; }
stage_compiled() {
    run_hf_benchmark finetune --together --workloads 'articles/bart-base/bf16/*' \
        --systems trunsum trainer-compiled
}
stage_imported() { run_hf_benchmark imported; }

if [[ ${1:-} == pack ]]; then
    build_pack "${2:?usage: $0 pack CORPORA}"
    exit
fi
(($#)) || set -- "${STAGES[@]}"
IFS='+ ' read -ra requested_stages <<<"$*"
for stage in "${requested_stages[@]}"; do
    [[ $(type -t "stage_$stage") == function ]] || { echo "$0: no stage $stage" >&2 && exit 2; }
done
install_pack
status=0
for group; do
    echo "== $group"
    deadline=$((SECONDS + 540)) process_ids=()
    for stage in ${group//+/ }; do
        "stage_$stage" &
        process_ids+=($!)
    done
    for process_id in "${process_ids[@]}"; do
        wait "$process_id" || status=$?
    done
done
exit $status
