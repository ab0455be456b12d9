#!/usr/bin/env bash
# Pseudo pairs and a refiner, on the SYNTHETIC news that `make demo` leaves behind.
set -euo pipefail
recipe=$(realpath "$(dirname "$0")/../recipes/train.sh")
cd "${1:-runs/demo}"
# shellcheck source=recipes/lock.sh
. "$(dirname "$recipe")/lock.sh"
lock_work_directory "$PWD"

echo "== Cross-lingual pairs from translation pairs, with the demo's model as the teacher"
trunsum-preprocess pseudo corpora.yaml translation --teacher model --sample 1000 \
    --min-source-characters 60 -o pseudo

echo "== Drafts for those German sentences, which the model has never summarized"
corpus="source_lang: de, target_lang: en, source_field: source, target_field: target"
{ cat corpora.yaml && echo "  pseudo: {task: summarize, $corpus, train: pseudo/pairs.jsonl}"; } >more.yaml
trunsum-preprocess pseudo more.yaml pseudo --drafts --teacher model -o drafts

echo "== Fine-tuning from the demo's model, with both"
echo "  drafts: {task: refine, $corpus, draft_field: draft, train: drafts/pairs.jsonl}" >>more.yaml
VOCAB=model "$recipe" more.yaml refining --finetune-from-model checkpoints/checkpoint_best.pt \
    --arch trunsum_tiny --dropout 0 --lr 1e-3 --warmup-updates 50 --max-tokens 1500 --max-update 400

summarize_examples() {
    head -n 3 synthetic/crosslingual.test.jsonl |
        trunsum summarize refining/model --format jsonl --field source "$@"
}
echo "== Drafts" && summarize_examples
echo "== Refined" && summarize_examples --refine
