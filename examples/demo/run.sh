#!/usr/bin/env bash
# Train a tiny model on synthetic news with the real recipe, and explain its scores.
#
#   examples/demo/run.sh [WORK] [flags for trunsum train]
set -euo pipefail
script_directory=$(dirname "$0")
work=${1:-runs/demo}
# shellcheck source=recipes/lock.sh
. "$script_directory/../../recipes/lock.sh"
lock_work_directory "$work"

echo "== Writing a SYNTHETIC German and English newswire to $work"
python "$script_directory/newswire.py" "$work"
trunsum train "$work/corpora.yaml" "$work" \
    --arch trunsum_tiny --dropout 0 --lr 3e-3 --warmup-updates 100 \
    --max-tokens 1500 --max-update 1000 "${@:2}"

cat <<EOF

== What the scores mean
ROUGE and BLEU measure the overlap with a reference text, from 0 to 100. Scores near 100 show only
that training works here: the news comes from a few templates, which the model has learnt.
It cannot summarize real news. On that, trained models score a ROUGE-L of about 10 to 30; see
docs/quality.md.

== Next
Try this model in a browser:
  . .venv/bin/activate && trunsum serve $work/model
For real text, list your articles in corpora.yaml as docs/tutorial.md shows, and fine-tune:
  make install && . .venv/bin/activate
  trunsum train corpora.yaml runs/news --init-from google/flan-t5-small
EOF
