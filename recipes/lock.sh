# shellcheck shell=bash
# Sourced by every recipe.
if ! command -v trunsum >/dev/null; then
    echo "$0: trunsum is not on the PATH; activate its environment (. .venv/bin/activate)" >&2
    exit 1
fi

# lock_work_directory WORK: creates WORK and locks it, through descriptor 9, until this script and
# its jobs have exited. A recipe that this one calls on the same WORK shares the lock.
lock_work_directory() {
    [[ ! ${TRUNSUM_LOCKED_WORK:-} -ef $1 ]] || return 0
    mkdir -p "$1"
    exec 9>>"$1/.recipe.lock"
    trunsum recipe lock "$1" 9
    TRUNSUM_LOCKED_WORK=$(realpath "$1")
    export TRUNSUM_LOCKED_WORK
}
