"""`rouge_directly HYP REF`: rouge-score's mean F, printed as `trunsum score --json` does."""

import json
import sys
from pathlib import Path
from statistics import fmean

from rouge_score.rouge_scorer import RougeScorer

NAMES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


def main(*files: str) -> None:
    outputs, references = (Path(file).read_text(encoding="utf-8").splitlines() for file in files)
    scores = list(map(RougeScorer(NAMES).score, references, outputs))
    print(
        json.dumps(
            {name: {"f": 100 * fmean(score[name].fmeasure for score in scores)} for name in NAMES}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
