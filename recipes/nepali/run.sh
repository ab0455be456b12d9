#!/usr/bin/env bash
# A headline generator and its second passes, on a small corpus. README.md beside this describes DATA.
#
#   [LANGUAGE_CODE=ne] recipes/nepali/run.sh DATA WORK cpu|gpu [STAGE...]
set -euo pipefail
stages=(prepare generators refiners decode report)
# shellcheck source=recipes/experiment.sh
. "$(dirname "$0")/../experiment.sh"
lang=${LANGUAGE_CODE:-ne}

# generator-all gets main_updates and main_flags. The smaller budget is for comparing methods.
if [[ $size == cpu ]]; then
    updates=540 fold_count=2 main_updates=1000 main_corpora=${DENOISE:++text}
    model_flags=(--arch trunsum_tiny --max-tokens 2048 --max-source-positions 96)
    main_flags=(--arch trunsum_small --lr 3e-3)
else
    updates=600 fold_count=5 main_updates=3000 main_corpora=+text
    model_flags=(--max-tokens 8192 --max-source-positions 256 --lr 2e-3 --dropout 0.2) main_flags=()
fi
train=$(get_single_file corpora/"$lang"/train.jsonl*)
valid=$(get_single_file corpora/"$lang"/valid.jsonl*)
test=$(get_single_file corpora/"$lang"/test.jsonl*)
extra=$(compgen -G "corpora/$lang/extra.jsonl*" || true)
vectors=embeddings.safetensors

print_corpus_entry() { echo "  $1: {task: $2, source_lang: $lang, target_lang: $lang, $3}"; }

# list_folds [EXCLUDED]: prints the corpus names, as in fold1+fold2.
list_folds() { seq -f fold%g "$fold_count" | grep -vx "${1:-}" | paste -sd +; }

stage_prepare() {
    python - "$train" "$fold_count" <<'END'
import pathlib, sys
from trunsum.io.lines import read_lines
lines = [f"{line}\n" for line in read_lines(pathlib.Path(sys.argv[1])) if line.strip()]
fold_count = int(sys.argv[2])
for index in range(fold_count):
    pathlib.Path(f"fold{index + 1}.jsonl").write_text("".join(lines[index::fold_count]), "utf-8")
END
    local fields="source_field: text, target_field: title" fold
    {
        printf 'vocab_size: %s\ncorpora:\n' "${VOCAB_SIZE:-4000}"
        print_corpus_entry titles summarize "$fields, valid: '$valid', test: '$test'"
        for fold in $(list_folds | tr + ' '); do
            print_corpus_entry "$fold" summarize "$fields, train: $fold.jsonl"
        done
        [[ -z $extra ]] || print_corpus_entry extra summarize "$fields, train: '$extra'"
        print_corpus_entry text denoise "source_field: text, train: '$train', weight: ${DENOISE:-0.1}"
    } >corpora.yaml
    [[ -d data ]] || trunsum-preprocess prepare corpora.yaml data
    if [[ -z ${FASTTEXT:-} ]] && ! python -c 'import fasttext' 2>/dev/null; then
        echo "without the fasttext extra or FASTTEXT, the fasttext system is left out"
    elif [[ ! -f $vectors ]]; then
        trunsum-preprocess embeddings data --width "$([[ $size == cpu ]] && echo 128 || echo 256)" \
            -o "$vectors" ${FASTTEXT:+--vectors "$FASTTEXT"}
    fi
}

stage_generators() {
    local pairs=(data "$(list_folds)" titles "$updates")
    spawn_job train_model generator-all data "$(list_folds)${extra:++extra}$main_corpora" titles \
        "$main_updates" --copy "${main_flags[@]}"
    spawn_job train_model generator data "$(list_folds)+text" titles $((updates * 5 / 3)) --copy
    spawn_job train_model copy "${pairs[@]}" --copy
    spawn_job train_model no-history "${pairs[@]}" --copy --no-pointer-history
    spawn_job train_model plain "${pairs[@]}"
    spawn_job train_model key-sentences "${pairs[@]}" --copy --key-sentences
    [[ ! -f $vectors ]] ||
        spawn_job train_model fasttext "${pairs[@]}" --copy --init-embeddings "$vectors"
}

write_drafts() { # TEACHER CORPUS [FLAG...]
    trunsum-preprocess pseudo corpora.yaml "$2" --drafts --teacher "models/$1" --beam 2 \
        --no-repeat-ngram-size 3 -o "drafts/$2" "${@:3}"
}

# write_fold_drafts FOLD: by a model that has not seen the fold's headlines.
write_fold_drafts() {
    train_model "without-$1" data "$(list_folds "$1")" titles $((updates - updates / fold_count)) --copy
    write_drafts "without-$1" "$1" ${QUICK:+--sample 20}
}

stage_refiners() {
    local fold drafts="draft_field: draft, target_field: target, valid: drafts/titles/pairs.jsonl"
    mkdir -p drafts
    spawn_job fit_ranker generator-all "$valid" "$train"
    spawn_job write_drafts generator titles --split valid
    for fold in $(list_folds | tr + ' '); do spawn_job write_fold_drafts "$fold"; done
    wait_for_jobs
    drafts+=", train: [$(seq -f 'drafts/fold%g/pairs.jsonl' -s , "$fold_count")]"
    {
        cat corpora.yaml
        print_corpus_entry alone refine "$drafts"
        print_corpus_entry beside refine "$drafts, source_field: source"
    } >all.yaml
    [[ -d all ]] || trunsum-preprocess prepare all.yaml all --vocab data
    local continuation_flags=(--copy
        --finetune-from-model checkpoints/generator/checkpoint_best.pt --lr 1e-3)
    spawn_job train_model joint all "$(list_folds)+beside" beside "$updates" "${continuation_flags[@]}"
    spawn_job train_model refiner all alone alone $((updates / 8)) "${continuation_flags[@]}"
    wait_for_jobs
    [[ -d models/separate ]] || trunsum export checkpoints/generator/checkpoint_best.pt --data all \
        --refiner checkpoints/refiner/checkpoint_best.pt -o models/separate
}

stage_decode() {
    local name
    cache_output lead trunsum lead "$test" --words 20 --lang "$lang"
    spawn_job cache_output refined summarize_with_model generator-all "$test"
    for name in generator-all generator copy no-history plain key-sentences fasttext; do
        [[ ! -d models/$name ]] ||
            spawn_job cache_output "$name" summarize_with_model "$name" "$test" --rerank none
    done
    spawn_job cache_output joint-draft summarize_with_model joint "$test" --rerank none
    for name in separate joint; do
        spawn_job cache_output "$name" summarize_with_model "$name" "$test" --rerank none --refine
    done
    summarize_at_lengths generator-all "$test" --rerank none
}

stage_report() {
    local compare=(trunsum compare "$test" --field title --lang "$lang")
    local small_data_outputs=(outputs/{plain,no-history,copy,key-sentences,generator}.txt)
    [[ ! -f $vectors ]] || small_data_outputs+=(outputs/fasttext.txt)
    "${compare[@]}" outputs/{lead,generator-all,refined}.txt --against generator-all \
        --sources "$test" -o results/systems
    "${compare[@]}" outputs/{generator,separate,joint-draft,joint}.txt --against generator \
        --metrics bleu,rouge1,rouge2,rougeL --precision-recall -o results/refinement
    "${compare[@]}" "${small_data_outputs[@]}" --against copy -o results/small-data
    "${compare[@]}" outputs/length-{30,50,75}.txt --length 30 50 75 -o results/lengths
}

track_variables prepare LANGUAGE_CODE VOCAB_SIZE DENOISE FASTTEXT
run_stages
