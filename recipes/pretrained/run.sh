#!/usr/bin/env bash
# From translation pairs and monolingual headlines to a cross-lingual headline model, WORK/model.
# README.md beside this describes DATA.
#
#   [FROM=de TO=en] recipes/pretrained/run.sh DATA WORK quick|cpu|gpu [STAGE...]
set -euo pipefail
stages=(select pseudo train rank decode report) sizes=(quick cpu gpu)
# shellcheck source=recipes/experiment.sh
. "$(dirname "$0")/../experiment.sh"
from=${FROM:-de} to=${TO:-en}
pair=corpora/$from-$to

# The counts are of pseudo pairs, monolingual headlines and translations. Each is read once.
base=google/flan-t5-large batch_size=8 source_tokens=96 ranker_items=100
case $size in
quick) base=google/flan-t5-base counts=(1000 80 80) ;;
cpu) counts=(1300 120 180) ;;
gpu) counts=(100000 20000 20000) batch_size=64 source_tokens=128 ranker_items=2000 ;;
esac
[[ -z ${QUICK:-} ]] || counts=(24 8 8)
teacher=google-t5/t5-small
# These T5 models cover few languages.
[[ $from-$to =~ ^(de|fr|ro)-en$ ]] || base=facebook/m2m100_418M teacher=facebook/m2m100_418M
base=${BASE:-$base} teacher=${TEACHER:-$teacher}

# Without genuine pairs to fit the ranker and to score, pseudo pairs are held out for both.
if [[ -d $pair/crosslingual ]]; then
    held_out_count=0 source_field=text target_field=title
    valid_file=$(get_single_file "$pair"/crosslingual/valid.jsonl*)
    test_file=$(get_single_file "$pair"/crosslingual/test.jsonl*)
else
    held_out_count=$((counts[0] < 1000 ? 20 : 200)) source_field=source target_field=target
    valid_file=pairs/valid.jsonl test_file=pairs/test.jsonl
fi
decoding_flags=(--from "$from" --to "$to" --field "$source_field" --no-repeat-ngram-size 3)
lead_count=$((counts[0] + 2 * held_out_count))

# print_entry NAME TASK LANGUAGE SPLITS [SOURCE_FIELD TARGET_FIELD]: one corpus of a manifest.
print_entry() {
    echo "  $1: {task: $2, source_lang: $3, target_lang: $to,"
    echo "    source_field: ${5:-source}, target_field: ${6:-target}, $4}"
}

print_held_out_entry() {
    print_entry cross summarize "$from" "valid: '$valid_file', test: '$test_file'" \
        "$source_field" "$target_field"
}

select_pairs() { # CORPUS COUNT
    [[ -f pairs/$1.jsonl ]] ||
        trunsum-preprocess select corpora.yaml "$1" --count "$2" -o "pairs/$1.jsonl"
}

stage_select() {
    local file headline_files='' translation_files
    for file in corpora/"$to"/{,*/}train*.jsonl* corpora/"$to"-extra/*.jsonl*; do
        [[ ! -f $file ]] || headline_files+="'$file', "
    done
    translation_files=$(list_aligned_files "$pair/translation/train" "$from" "$to" \
        "${LEAVE_OUT:-wmt08-14|lowercased}")
    {
        echo corpora:
        print_entry headlines summarize "$to" "train: [$headline_files]" text title
        print_entry translations translate "$from" "train: [$translation_files]"
    } >corpora.yaml
    mkdir -p pairs
    spawn_job select_pairs headlines $((lead_count + counts[1]))
    spawn_job select_pairs translations "${counts[2]}"
}

stage_pseudo() {
    head -n "$lead_count" pairs/headlines.jsonl >pairs/leads.jsonl
    tail -n +$((lead_count + 1)) pairs/headlines.jsonl >pairs/monolingual.jsonl
    {
        echo corpora:
        print_entry leads summarize "$to" 'train: pairs/leads.jsonl'
        # `pseudo` skips the leads that overlap the genuine pairs.
        ((held_out_count)) || print_held_out_entry
    } >leads.yaml
    local shard shard_count=${JOBS:-1}
    for shard in $(seq "$shard_count"); do
        spawn_job trunsum-preprocess pseudo leads.yaml leads --to "$from" --teacher "$teacher" \
            --beam 1 --chunk-size $((lead_count / 8 + 1)) --shard "$shard/$shard_count" \
            -o back-translated
    done
    wait_for_jobs
    awk -v n="$held_out_count" '{ print >("pairs/" (NR <= n ? "valid" : NR <= 2 * n ? "test" : "pseudo") ".jsonl") }' \
        back-translated/pairs.jsonl
}

stage_train() {
    [[ ! -f model/config.json ]] || return 0
    local pair_count
    pair_count=$(cat pairs/{pseudo,monolingual,translations}.jsonl | wc -l)
    {
        echo corpora:
        print_entry pseudo summarize "$from" 'train: pairs/pseudo.jsonl'
        print_entry headlines summarize "$to" 'train: pairs/monolingual.jsonl'
        print_entry translations translate "$from" 'train: pairs/translations.jsonl'
        print_held_out_entry
    } >train.yaml
    # One pass with a decaying learning rate ends at its best, so validation would only cost time.
    run_on_all_cores trunsum train train.yaml . --init-from "$base" --lora-rank 16 \
        --batch-size "$batch_size" --max-tokens $((2 * batch_size * source_tokens)) \
        --max-source-positions "$source_tokens" --max-update $((pair_count / batch_size)) \
        --lr-scheduler polynomial_decay --disable-validation --max-test-items 0 \
        --dropout 0 --label-smoothing 0 --length-rate 0 ${device:+"$device"}
}

fit_encoder_ranker() {
    trunsum fit-ranker model "$valid_file" "${decoding_flags[@]}" --title-field "$target_field" \
        --max-items "$ranker_items" --force \
        --encoder "${ENCODER:-sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}"
}

stage_rank() {
    run_on_all_cores cache_output ranker-validation fit_encoder_ranker
    cat outputs/ranker-validation.txt
}

stage_decode() {
    local summarize=(trunsum summarize model "$test_file" "${decoding_flags[@]}")
    cache_output lead trunsum lead "$test_file" --field "$source_field" --words 12
    run_on_all_cores cache_output generator "${summarize[@]}" --rerank none
    run_on_all_cores cache_output trunsum "${summarize[@]}"
}

stage_report() {
    trunsum compare "$test_file" outputs/{lead,generator,trunsum}.txt --against generator \
        --field "$target_field" --lang "$to" --sources "$test_file" --source-field "$source_field" \
        --source-lang "$from" -o results/systems
}

track_variables select FROM TO LEAVE_OUT
track_variables pseudo TEACHER
track_variables train BASE
track_variables rank ENCODER
run_stages
