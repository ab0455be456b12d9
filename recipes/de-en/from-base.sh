# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by run.sh with a BASE: LoRA on that model, with a selection of DATA.
if [[ $size == cpu ]]; then
    title_count=400 translation_count=200 lexicon_pair_count=8000 batch_size=8 source_tokens=64
    bleu_stride=6
else
    title_count=50000 translation_count=20000 lexicon_pair_count=200000 batch_size=64 source_tokens=128
fi
[[ -z ${QUICK:-} ]] || title_count=24 translation_count=24 lexicon_pair_count=24
[[ ! $from-$to =~ ^(de|fr|ro)-en$ ]] || : "${TEACHER=google-t5/t5-small}"
model_flags=("${fine_tuning_flags[@]}" --init-from "$base" --lora-rank 16 --lr 1e-3)
model_flags+=(--batch-size "$batch_size" --max-tokens $((2 * batch_size * source_tokens)))
model_flags+=(--max-source-positions "$source_tokens" --dropout 0 --label-smoothing 0)
model_flags+=(--length-rate 0.1 --max-valid-items $((14 * batch_size)))
checkpoint_count=2 summarized_weight=1 length_penalties=(1)

# count_updates FILE...: prints the number of updates that read each line of the files once.
count_updates() { echo $((($(cat "$@" | wc -l) + batch_size - 1) / batch_size)); }

count_budget_updates() { count_updates pairs/{titles,news}.jsonl {summarized,back-translated}/pairs.jsonl; }

select_pairs() { # CORPUS COUNT NAME
    [[ -f pairs/$3.jsonl ]] ||
        trunsum-preprocess select unselected.yaml "$1" --count "$2" -o "pairs/$3.jsonl"
}

print_selected_entry() { # NAME FROM TO SOURCE_FIELD TARGET_FIELD FILE
    echo "  $1: {task: translate, source_lang: $2, target_lang: $3,"
    echo "    source_field: $4, target_field: $5, train: $6,"
    echo "    valid: [$(list_aligned_files "$pair/translation/valid" "$2" "$3" "$left_out")]}"
}

stage_prepare() {
    local file valid title_files=''
    valid=$(get_single_file corpora/"$to"/*/valid.jsonl*)
    for file in corpora/"$to"/*/train.jsonl* corpora/"$to"-extra/*.jsonl*; do
        [[ ! -f $file ]] || title_files+="'$file', "
    done
    {
        echo corpora:
        left_out+='|lowercased' print_translation_entry news "$from" "$to"
        print_summary_entry titles "$to" text title "train: [$title_files]"
    } >unselected.yaml
    mkdir -p pairs
    select_pairs titles "$title_count" titles
    select_pairs news "$translation_count" news
    select_pairs news "$lexicon_pair_count" lexicon
    {
        echo corpora:
        print_selected_entry news "$from" "$to" source target pairs/news.jsonl
        print_selected_entry reverse "$to" "$from" target source pairs/news.jsonl
        print_selected_entry lexicon "$from" "$to" source target pairs/lexicon.jsonl
        print_summary_entry titles "$to" source target 'train: pairs/titles.jsonl'
        print_summary_entry monolingual "$to" text title "valid: '$valid'"
        print_cross_entry
    } >corpora.yaml
    [[ -d data ]] || trunsum-preprocess prepare corpora.yaml data --vocab "$base"
    [[ -f lexicon.tsv ]] || trunsum-preprocess lexicon data --corpus lexicon -o lexicon.tsv
}

stage_teachers() {
    [[ -n ${SUMMARIZER:-} ]] ||
        spawn_job train_model summarizer data titles monolingual $((2 * $(count_updates pairs/titles.jsonl)))
    [[ -n ${TEACHER:-} ]] ||
        spawn_job train_model reverse data reverse reverse $((2 * $(count_updates pairs/news.jsonl)))
}

# train_system NAME CORPUS+CORPUS [FLAG...]
train_system() { train_model "$1" all "$2" cross "$(count_budget_updates)" "${@:3}"; }

# It reads each translation once, as `trunsum` does, so that their BLEU scores are comparable.
train_translator() { train_model translator all news news "$(count_updates pairs/news.jsonl)"; }

train_genuine() {
    train_model genuine all "$1" cross $(($(count_budget_updates) / 5)) --init-from models/trunsum
}
