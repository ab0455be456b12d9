# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by run.sh without a BASE: new models, trained on all of DATA.
if [[ $size == cpu ]]; then
    base_updates=3600 extra_updates=1500 teacher_updates=1200 max_positions=96 dropout=0.1
    sample_flags=(--sample 8000)
    model_flags=(--max-tokens 2048 --max-source-positions 64 --lr 3e-3 --dropout 0)
    [[ $from-$to != de-en ]] || : "${TEACHER=google-t5/t5-small}"
    [[ $to != en ]] || : "${SUMMARIZER=google/flan-t5-small}"
else
    base_updates=4000 extra_updates=2000 teacher_updates=2400 max_positions=256 dropout=0.15
    model_flags=(--max-tokens 16384 --max-source-positions 256 --encoder-layers 5 --dropout "$dropout")
    model_flags+=(--weight-decay 0.05)
fi
summarized_weight=4 length_penalties=(0.5 1 2)

stage_prepare() {
    local train valid
    train=$(get_single_file corpora/"$to"/*/train.jsonl*)
    valid=$(get_single_file corpora/"$to"/*/valid.jsonl*)
    {
        printf 'vocab_size: %s\ncorpora:\n' "${VOCAB_SIZE:-8000}"
        print_translation_entry news "$from" "$to"
        print_translation_entry reverse "$to" "$from"
        print_summary_entry titles "$to" text title "train: '$train', valid: '$valid'"
        print_cross_entry
        [[ -n ${SUMMARIZER:-} ]] ||
            echo "  text: {task: denoise, source_lang: $to, source_field: text, train: '$train', weight: 0.5}"
    } >corpora.yaml
    [[ -d data ]] || trunsum-preprocess prepare corpora.yaml data
    [[ -f lexicon.tsv ]] || trunsum-preprocess lexicon data --corpus news -o lexicon.tsv
}

stage_teachers() {
    spawn_job train_model start data news news "$base_updates" --max-source-positions "$max_positions"
    [[ -n ${SUMMARIZER:-} ]] ||
        spawn_job train_model summarizer data titles+text titles "$teacher_updates" --copy
    [[ -n ${TEACHER:-} ]] ||
        spawn_job train_model reverse data reverse reverse $((teacher_updates * 3 / 2))
}

# continue_training NAME EARLIER_NAME CORPUS+CORPUS VALID_CORPUS UPDATES
continue_training() {
    train_model "$1" all "${@:3}" --lr 1.5e-3 \
        --finetune-from-model "checkpoints/$2/checkpoint_best.pt"
}

# train_system NAME CORPUS+CORPUS [FLAG...]: systems that use translations share the first stage.
train_system() {
    if [[ $2 == *news ]]; then
        continue_training "$1" start "$2" cross "$extra_updates"
    else
        train_model "$1" all "$2" cross $((base_updates + extra_updates)) \
            --dropout "$dropout" --patience 3 "${@:3}"
    fi
}

train_translator() { continue_training translator start news news "$extra_updates"; }

train_genuine() { continue_training genuine trunsum "$1" cross $((extra_updates / 5)); }
