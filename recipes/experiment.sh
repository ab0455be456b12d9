# shellcheck shell=bash disable=SC2154
# Sourced by the experiments, which set `stages` and define a function stage_NAME for each.
# A step is skipped once its output exists, and outputs are written atomically. So DATA must not
# change, nor the environment variables that determine a stage's outputs, which the
# experiment names with track_variables.
size_names=${sizes[*]:-cpu gpu}
if (($# < 3)) || [[ " $size_names " != *" $3 "* ]]; then
    echo "usage: $0 DATA WORK ${size_names// /|} [STAGE...]; the stages are: ${stages[*]}" >&2
    exit 2
fi
[[ -d $1 ]] || { echo "$0: $1 is not a directory" >&2 && exit 1; }
corpora=$(realpath "$1") work=$2 size=$3
shift 3
(($#)) || set -- "${stages[@]}"
for stage; do
    [[ " ${stages[*]} " == *" $stage "* ]] ||
        { echo "$0: no stage $stage; there are: ${stages[*]}" >&2 && exit 2; }
done
selected_stages=("$@")
# shellcheck source=recipes/lock.sh
. "$(dirname "${BASH_SOURCE[0]}")/lock.sh"
lock_work_directory "$work"

if [[ $size != gpu ]]; then
    export CUDA_VISIBLE_DEVICES='' OMP_NUM_THREADS=1 # a job on each core beats all cores on one job
    device=--cpu JOBS=${JOBS:-$(OMP_NUM_THREADS='' nproc)}
fi
# shellcheck source=recipes/defaults.sh
. "$(dirname "${BASH_SOURCE[0]}")/defaults.sh"
mkdir -p "$work"/{models,outputs,logs,results}
for path in BASE TEACHER SUMMARIZER FASTTEXT ENCODER LANGUAGE_MODEL; do # made absolute before the cd
    [[ ! -e ${!path:-} ]] || declare "$path=$(realpath "${!path}")"
done
cd "$work" || exit
if [[ -L corpora && "$(readlink corpora), $(<size)" != "$corpora, $size" ]]; then
    echo "$0: $work was started with $(readlink corpora) at size $(<size); name a new WORK" >&2
    exit 1
fi
echo "$size" >size
ln -sfn "$corpora" corpora
trap 'for job in $(jobs -p); do kill -- "-$job"; done; exit 1' INT TERM HUP

# get_single_file GLOB: prints the only match, for a file whose compression suffix is unknown.
get_single_file() {
    [[ $# == 1 && -e $1 ]] || { echo "$0: expected one file in DATA, and got: $*" >&2 && exit 1; }
    echo "$1"
}

# spawn_job COMMAND...: runs in the background, at most JOBS at a time. On a GPU, this overlaps
# one job's start-up with the others' computation.
spawn_job() {
    while (($(jobs -rp | wc -l) >= ${JOBS:-8})); do wait -n || true; done
    set -m # a process group of its own, so that the job's children can be stopped too
    (
        step=$*
        trap '(($? == 0)) || echo "$0: failed: $step" | tee -a failed >&2' EXIT
        "$@"
    ) </dev/null &
    set +m
}

# list_aligned_files PREFIX FROM TO PATTERN: prints the line-aligned files PREFIX*.{FROM,TO} as the
# items of a YAML list, except those whose names match the regular expression PATTERN.
list_aligned_files() {
    local file
    for file in "$1"*".$2"{,.gz,.bz2,.xz,.zst}; do
        [[ ! -f $file || $file =~ $4 ]] ||
            printf "{source: '%s', target: '%s'}, " "$file" "${file%."$2"*}.$3${file##*."$2"}"
    done
}

run_on_all_cores() { OMP_NUM_THREADS=${JOBS:-${OMP_NUM_THREADS:-1}} "$@"; }

wait_for_jobs() {
    wait
    [[ ! -e failed ]]
}

# train_model NAME DATA CORPUS+CORPUS VALID_CORPUS UPDATES [FLAG...]: makes models/NAME from the
# checkpoint with the lowest validation loss. QUICK=1 trains for only 12 updates.
train_model() {
    local name=$1 data=$2 updates=$5 interval
    [[ ! -d models/$name ]] || return 0
    [[ -z ${QUICK:-} ]] || updates=12
    interval=$(((updates - 1) / ${checkpoint_count:-8} + 1))
    local schedule=(--lr-scheduler polynomial_decay --total-num-update "$updates"
        --warmup-updates $((updates / 12)))
    [[ " $* " != *" --lr-scheduler "* ]] || schedule=()
    echo "training $name; the log is $work/logs/$name.log"
    fairseq-train "$data" "${plugin_flags[@]}" "${training_flags[@]}" "${model_flags[@]}" \
        --distributed-world-size 1 --train-subset "train.$3" --valid-subset "valid.$4" \
        --valid-beam 0 --best-checkpoint-metric nll_loss --save-dir "checkpoints/$name" \
        "${schedule[@]}" --max-update "$updates" --validate-interval-updates "$interval" \
        --save-interval-updates "$interval" "${@:6}" >>"logs/$name.log"
    trunsum export "checkpoints/$name/checkpoint_best.pt" --data "$data" -o "models/$name"
}

# cache_output NAME COMMAND...: saves the command's standard output as outputs/NAME.txt.
cache_output() {
    [[ ! -f outputs/$1.txt ]] || return 0
    "${@:2}" >"outputs/$1.partial"
    mv "outputs/$1.partial" "outputs/$1.txt"
}

summarize_with_model() { trunsum summarize "models/$1" "${@:2}" --no-repeat-ngram-size 3; }

# fit_ranker NAME VALID_FILE TRAIN_FILE [FLAG...]: gives models/NAME a ranker, if that gains in
# cross-validation.
fit_ranker() {
    (($(trunsum lead "$2" --words 1 | wc -l) >= 20)) || return 0 # the minimum of fit-ranker
    cache_output "$1-ranker" trunsum fit-ranker "models/$1" "$2" --corpus "$3" \
        --beam 8 --alternatives 16 --no-repeat-ngram-size 3 ${QUICK:+--max-items 20} "${@:4}"
}

# summarize_at_lengths NAME FILE [FLAG...]
summarize_at_lengths() {
    for length in 30 50 75; do
        spawn_job cache_output "length-$length" summarize_with_model "$@" --length "$length"
    done
}

# track_variables STAGE VARIABLE...: fails if STAGE is selected, and once ran with other values.
track_variables() {
    [[ " ${selected_stages[*]} " != *" $1 "* ]] ||
        trunsum recipe check-inputs "$PWD" "$1" --variables "${*:2}"
}

run_stages() {
    trunsum recipe check-inputs "$PWD" data --data "$corpora" --variables QUICK
    for stage in "${selected_stages[@]}"; do
        echo "== $stage, after $SECONDS s"
        rm -f failed
        "stage_$stage"
        wait_for_jobs
        trunsum recipe commit-inputs "$PWD" data "$stage"
    done
    echo "== done, after $SECONDS s"
}
