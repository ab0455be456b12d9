#!/usr/bin/env bash
# Six systems for cross-lingual summarization, on one budget. README.md beside this describes DATA.
#
#   [FROM=de TO=en BASE=MODEL] recipes/de-en/run.sh DATA WORK cpu|gpu [STAGE...]
set -euo pipefail
stages=(prepare teachers pseudo systems decode report)
recipe_directory=$(realpath "$(dirname "$0")")
# shellcheck source=recipes/experiment.sh
. "$recipe_directory/../experiment.sh"
from=${FROM:-de} to=${TO:-en}
pair=corpora/$from-$to
# That set holds the texts of the genuine cross-lingual pairs. The name is matched literally.
left_out=$(printf '%s' "${LEAVE_OUT:-wmt08-14}" | sed 's/[][\\.|(){}?+*^$]/\\&/g')

# FLAN-T5 covers few languages. A VOCAB_SIZE, or data with a new vocabulary, implies new models.
base=''
[[ ! $size-$from-$to =~ ^cpu-(de|fr|ro)-en$ || -n ${VOCAB_SIZE:-} || -f data/tokenizer.model ]] ||
    base=google/flan-t5-small
base=${BASE-$base} sample_flags=() precision_flags=() bleu_stride=1
if [[ -n $base ]]; then
    # shellcheck source=recipes/de-en/from-base.sh
    . "$recipe_directory/from-base.sh"
else
    # shellcheck source=recipes/de-en/from-scratch.sh
    . "$recipe_directory/from-scratch.sh"
    [[ $size == cpu || $PRECISION != fp16 ]] || precision_flags=(--precision fp16)
fi
summarizer_flags=(--teacher "${SUMMARIZER:-models/summarizer}" --beam 1 --no-repeat-ngram-size 3)
[[ -z ${SUMMARIZER:-} || -f $SUMMARIZER/vocabulary.json ]] ||
    summarizer_flags+=(--prompt "${PROMPT-Write a short summary for this text: }" --max-summary-tokens 40)
filter_flags=(--min-overlap 0.8 --min-length-ratio 0.25) # unsupported text teaches hallucination
[[ -z ${QUICK:-} ]] ||
    sample_flags=(--sample 20) filter_flags=(--sample 200 --skip-filter={repetition,length})
valid_file=$(get_single_file "$pair"/crosslingual/valid.jsonl*)
test=$(get_single_file "$pair"/crosslingual/test.jsonl*)

print_translation_entry() { # NAME FROM TO
    echo "  $1: {task: translate, source_lang: $2, target_lang: $3,"
    echo "    train: [$(list_aligned_files "$pair/translation/train" "$2" "$3" "$left_out")],"
    echo "    valid: [$(list_aligned_files "$pair/translation/valid" "$2" "$3" "$left_out")]}"
}

print_summary_entry() { # NAME LANGUAGE SOURCE_FIELD TARGET_FIELD SPLITS
    echo "  $1: {task: summarize, source_lang: $2, target_lang: $to,"
    echo "    source_field: $3, target_field: $4, $5}"
}

print_cross_entry() {
    print_summary_entry cross "$from" text title "valid: '$valid_file', test: '$test'"
}

stage_pseudo() {
    local pseudo=(trunsum-preprocess pseudo corpora.yaml "${precision_flags[@]}") shard genuine
    spawn_job "${pseudo[@]}" news "${summarizer_flags[@]}" --min-source-characters 80 \
        "${filter_flags[@]}" -o summarized
    for shard in 1/2 2/2; do
        spawn_job "${pseudo[@]}" titles --to "$from" --teacher "${TEACHER:-models/reverse}" \
            "${sample_flags[@]}" --beam 1 --shard "$shard" -o back-translated
    done
    wait_for_jobs
    genuine=$(get_single_file "$pair"/crosslingual/train.jsonl*)
    {
        cat corpora.yaml
        print_summary_entry summarized "$from" source target \
            "train: summarized/pairs.jsonl, weight: $summarized_weight"
        print_summary_entry back "$from" source target 'train: back-translated/pairs.jsonl'
        print_summary_entry genuine "$from" text title "train: '$genuine', weight: 32"
    } >all.yaml
    [[ -d all ]] || trunsum-preprocess prepare all.yaml all --vocab data
}

stage_systems() {
    spawn_job train_system trunsum summarized+back+titles+news
    spawn_job train_system pseudo summarized+back
    spawn_job train_system zero-shot titles+news
    spawn_job train_translator
    spawn_job train_system ats summarized+back --lexicon lexicon.tsv --no-pointer-history
    spawn_job train_system pseudo-titles summarized+back+titles
    wait_for_jobs
    spawn_job train_genuine summarized+back+genuine+news
}

# A SUMMARIZER may need a prompt, so it runs as a teacher, without the filters that drop outputs.
summarize_translations() {
    if [[ -z ${SUMMARIZER:-} ]]; then
        summarize_with_model summarizer outputs/trans.txt
        return
    fi
    echo "corpora: {translated: {task: translate, source_lang: $from, target_lang: $to,
        test: {source: outputs/lead.txt, target: outputs/trans.txt}}}" >pipeline.yaml
    trunsum-preprocess pseudo pipeline.yaml translated --split test "${summarizer_flags[@]}" \
        --beam 5 --skip-filter={script,repetition,length} -o pipeline >>logs/pipeline.log
    trunsum lead pipeline/pairs.jsonl --field target --words 999
}

run_pipeline() {
    cache_output trans trunsum translate models/translator "$test" --no-repeat-ngram-size 3
    cache_output pipeline summarize_translations
}

# decode_with_best_lenpen NAME: decodes the test set with the best length penalty on validation.
decode_with_best_lenpen() {
    local lenpen=${length_penalties[0]} candidates=()
    if ((${#length_penalties[@]} > 1)); then
        for lenpen in "${length_penalties[@]}"; do
            cache_output "valid-$1-$lenpen" summarize_with_model "$1" "$valid_file" --lenpen "$lenpen"
            candidates+=("outputs/valid-$1-$lenpen.txt")
        done
        lenpen=$(trunsum compare "$valid_file" "${candidates[@]}" --names "${length_penalties[@]}" \
            --lang "$to" --best)
    fi
    summarize_with_model "$1" "$test" --lenpen "$lenpen"
}

print_test_sentences() { # LANGUAGE
    trunsum lead "$(get_single_file "$pair/translation/test.$1"*)" --words 9999 |
        awk -v stride="$bleu_stride" '(NR - 1) % stride == 0'
}

stage_decode() {
    local name
    cache_output sentences print_test_sentences "$from"
    cache_output references print_test_sentences "$to"
    cache_output lead trunsum lead "$test" --words 12 --lang "$from"
    spawn_job run_pipeline
    for name in trunsum pseudo zero-shot ats pseudo-titles genuine; do
        spawn_job cache_output "$name" decode_with_best_lenpen "$name"
    done
    for name in translator zero-shot trunsum; do
        spawn_job cache_output "bleu-$name" trunsum translate "models/$name" outputs/sentences.txt --no-split
    done
    summarize_at_lengths trunsum "$test"
}

stage_report() {
    local titles=(trunsum compare "$test" --field title --lang "$to" --source-lang "$from")
    "${titles[@]}" outputs/{lead,trans,pipeline,zero-shot,pseudo,ats,trunsum,genuine}.txt \
        --against trunsum --sources "$test" -o results/systems
    "${titles[@]}" outputs/{pseudo,pseudo-titles,trunsum,genuine}.txt --against trunsum -o results/data
    trunsum compare outputs/references.txt outputs/bleu-{translator,zero-shot,trunsum}.txt \
        --lang "$to" --metrics chrf,bleu --against bleu-translator -o results/translation
    "${titles[@]}" outputs/length-{30,50,75}.txt --length 30 50 75 -o results/lengths
}

track_variables prepare FROM TO VOCAB_SIZE LEAVE_OUT BASE
track_variables pseudo TEACHER SUMMARIZER PROMPT
run_stages
