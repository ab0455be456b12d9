#!/usr/bin/env bash
# The systems of the CMHG paper, and trunsum's own. README.md beside this describes DATA.
#
#   [LANGUAGES='bo mn ug'] recipes/cmhg/run.sh DATA WORK cpu|gpu [STAGE...]
set -euo pipefail
stages=(prepare train prompt decode report)
script_directory=$(realpath "$(dirname "$0")")
# shellcheck source=recipes/experiment.sh
. "$script_directory/../experiment.sh"
read -ra languages <<<"${LANGUAGES:-$(cd corpora && for l in bo mn ug; do [[ ! -d $l ]] || echo -n "$l "; done)}"
((${#languages[@]})) || { echo "$0: DATA has no directory bo, mn or ug" >&2 && exit 1; }
read -ra systems <<<"${SYSTEMS:-lead trunsum cino-cum swcm few-shot}"

if [[ $size == cpu ]]; then
    encoder=("${ENCODER:-FacebookAI/xlm-roberta-base}" --layers 3)
    language_model=("${LANGUAGE_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}"
        --max-characters 50 --max-new-tokens 64)
    updates=1300 scratch_flags=(--max-tokens 2048 --max-source-positions 128 --lr 3e-3)
    denoising=${DENOISE:++text}
    batch=16 steps=1 epochs=${EPOCHS:-1} pretraining=${PRETRAINING:-0}
    # So short a run learns to copy only with a pointer.
    encoder_flags=(--copy --max-source-positions 56 --freeze-embeddings --freeze-encoder-layers 2
        --lr "${RATE:-3e-4}")
    [[ -z ${ENDPOINT:-} ]] || language_model=("${LANGUAGE_MODEL:?}") # no truncation for a server
else # the paper's settings
    encoder=("${ENCODER:-hfl/cino-base-v2}")
    language_model=("${LANGUAGE_MODEL:-Qwen/Qwen2.5-7B-Instruct}")
    updates=30000 scratch_flags=(--arch trunsum_base --max-tokens 16384 --lr 2e-3) denoising=+text
    batch=20 steps=4 epochs=${EPOCHS:-50} pretraining=${PRETRAINING:-10000} encoder_flags=()
    JOBS=${JOBS:-1} # each model fills a GPU
fi
model_flags=(--max-target-positions 256)

is_selected() { [[ " ${systems[*]} " == *" $1 "* ]]; }
get_language_code() { sed -n 's/ *source_lang: //p' "$1/corpora.yaml"; }

stage_prepare() {
    local lang decoder
    for decoder in cino-cum swcm; do
        ! is_selected $decoder || [[ -d start/$decoder ]] ||
            trunsum import "${encoder[@]}" --decoder $decoder -o start/$decoder
    done
    for lang in "${languages[@]}"; do spawn_job prepare_language "$lang"; done
}

prepare_language() {
    local lang=$1 decoder code extra pairs
    [[ -d $lang ]] || trunsum-preprocess cmhg corpora --lang "$lang" -o "$lang"
    code=$(get_language_code "$lang")
    extra=$(compgen -G "corpora/$lang/extra.jsonl*" || true)
    pairs="task: summarize, source_lang: $code, target_lang: $code, source_field: text, target_field: title"
    cat >"$lang.yaml" <<END
vocab_size: ${VOCAB_SIZE:-4000}
corpora:
  titles:
    {$pairs,
     train: $lang/train.jsonl, valid: $lang/valid.jsonl, test: $lang/test.jsonl}
  text:
    {task: denoise, source_lang: $code, source_field: text, train: $lang/train.jsonl,
     valid: $lang/valid.jsonl, weight: ${DENOISE:-0.3}}
END
    [[ -z $extra ]] || echo "  extra: {$pairs, train: '$extra', weight: 0.5}" >>"$lang.yaml"
    ! is_selected trunsum || [[ -d data/$lang ]] ||
        trunsum-preprocess prepare "$lang.yaml" "data/$lang"
    for decoder in cino-cum swcm; do # both have the encoder's vocabulary
        ! is_selected $decoder || [[ -d data/$lang-encoder ]] ||
            trunsum-preprocess prepare "$lang.yaml" "data/$lang-encoder" --vocab start/$decoder --trim
    done
}

stage_train() {
    local lang
    for lang in "${languages[@]}"; do
        ! is_selected swcm || spawn_job train_swcm "$lang"
        ! is_selected trunsum || spawn_job train_from_scratch "$lang"
        ! is_selected cino-cum || spawn_job fine_tune_model "$lang" cino-cum start/cino-cum
    done
}

train_from_scratch() {
    local subset=titles$denoising
    [[ ! -d data/$1/extra ]] || subset+=+extra
    train_model "$1-trunsum" "data/$1" "$subset" titles "$updates" --copy "${scratch_flags[@]}"
    fit_ranker "$1-trunsum" "$1/valid.jsonl" "$1/train.jsonl" --beam 16 --alternatives 48
}

train_swcm() {
    local start=start/swcm
    if ((pretraining)); then
        train_model "$1-denoised" "data/$1-encoder" text text "$pretraining" --init-from $start \
            "${fine_tuning_flags[@]}" "${encoder_flags[@]}" --batch-size $batch \
            --update-freq $steps --max-tokens 16384 --max-valid-steps 10
        start=models/$1-denoised
    fi
    fine_tune_model "$1" swcm "$start"
}

# fine_tune_model LANG SYSTEM START: linear warm-up from a tenth of the learning rate over one epoch,
# then a constant rate.
fine_tune_model() {
    local epoch=$((($(wc -l <"$1/train.jsonl") - 1) / (batch * steps) + 1))
    train_model "$1-$2" "data/$1-encoder" titles titles $((epochs * epoch)) --init-from "$3" \
        "${fine_tuning_flags[@]}" "${encoder_flags[@]}" --batch-size $batch --update-freq $steps \
        --max-tokens 16384 --lr-scheduler tri_stage --init-lr-scale 0.1 --warmup-steps $epoch \
        --hold-steps $((epochs * epoch)) --decay-steps 1 --length-rate 0
}

stage_prompt() {
    local lang
    for lang in "${languages[@]}"; do
        ! is_selected few-shot ||
            spawn_job cache_output "$lang-few-shot" trunsum few-shot "${language_model[@]}" \
            "$lang/test.jsonl" --lang "$(get_language_code "$lang")" --cache answers.sqlite \
            ${ENDPOINT:+--endpoint "$ENDPOINT"}
    done
}

stage_decode() {
    local lang system
    for lang in "${languages[@]}"; do
        ! is_selected trunsum ||
            spawn_job cache_output "$lang-trunsum" summarize_with_model "$lang-trunsum" "$lang/test.jsonl"
        for system in cino-cum swcm; do
            ! is_selected $system ||
                spawn_job cache_output "$lang-$system" summarize_with_model "$lang-$system" \
                "$lang/test.jsonl" --lenpen 1.5
        done
        # A Tibetan word here is a syllable.
        cache_output "$lang-lead" trunsum lead "$lang/test.jsonl" \
            --words "$([[ $lang == bo ]] && echo 40 || echo 20)"
    done
}

stage_report() {
    local sizes=()
    ! is_selected few-shot || [[ ! ${language_model[0]} =~ -([0-9.]+[MB]) ]] ||
        sizes=(--sizes "few-shot=${BASH_REMATCH[1]}")
    python "$script_directory/tables.py" . --languages "${languages[@]}" \
        --systems "${systems[@]}" "${sizes[@]}" \
        -o results/tables.md
}

if is_selected cino-cum || is_selected swcm; then
    track_variables prepare VOCAB_SIZE DENOISE ENCODER
    track_variables train EPOCHS PRETRAINING RATE
else
    track_variables prepare VOCAB_SIZE DENOISE
fi
! is_selected few-shot || track_variables prompt LANGUAGE_MODEL
run_stages
