"""Precision and recall of the check for unsupported numbers and names, and its false alarms.

    python -m benchmarks.unsupported CORPORA [--errors]

CORPORA holds de-en/crosslingual/, ne/, bo/ and ntrex/. The labels are model-labelled: they were
made by reading each output and its source, before the check was run on them, and no rule was
chosen on them. A label is a number whose value the source does not state, or a name that it does
not mention. A misspelt name counts, and so does a capitalized non-word. A number that the source
states of something else does not.
"""

import argparse
import json
import time
from pathlib import Path

from tabulate import tabulate

from trunsum.facts import find_unsupported
from trunsum.io.lines import read_lines

LABELS = Path(__file__).with_name("labels") / "unsupported.jsonl"
NTREX_LANGUAGES = ["deu", "nep", "arb", "jpn", "uig", "zho-CN", "bod"]
NTREX_LINES = slice(1000, 1500)  # rules were chosen on the first 400


def read_records(path: Path) -> list[dict]:
    return [json.loads(line) for line in read_lines(path)]


def format_ratio(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count} of {total})" if total else "-"


def count_overlapping(substrings: list[str], others: list[str]) -> int:
    return sum(any(text in other or other in text for other in others) for text in substrings)


def summarize_labels(name: str, items: list[dict]) -> dict[str, object]:
    """Return precision and recall by output and by substring. Nested substrings match."""
    pairs = [(item["unsupported"], item["predicted"]) for item in items]
    true_positive_count = sum(bool(labels and predicted) for labels, predicted in pairs)
    return {
        "System": name,
        "Outputs": len(items),
        "Precision": format_ratio(true_positive_count, sum(bool(p) for _, p in pairs)),
        "Recall": format_ratio(true_positive_count, sum(bool(labels) for labels, _ in pairs)),
        "Substring precision": format_ratio(
            sum(count_overlapping(p, labels) for labels, p in pairs), sum(len(p) for _, p in pairs)
        ),
        "Substring recall": format_ratio(
            sum(count_overlapping(labels, p) for labels, p in pairs),
            sum(len(labels) for labels, _ in pairs),
        ),
    }


def evaluate_labels(corpora: Path, *, prints_errors: bool) -> list[dict[str, object]]:
    items = read_records(LABELS)
    splits = {
        split: read_records(corpora / f"de-en/crosslingual/{split}.jsonl.xz")
        for split in {item["split"] for item in items}
    }
    for item in items:
        source = splits[item["split"]][item["index"]]["text"]
        item["predicted"] = find_unsupported(
            item["output"], source, language="en", source_language="de"
        )
        if prints_errors and item["predicted"] != item["unsupported"]:
            print(json.dumps(item, ensure_ascii=False))
    systems = dict.fromkeys(item["system"] for item in items)
    rows = [summarize_labels(name, [i for i in items if i["system"] == name]) for name in systems]
    return [*rows, summarize_labels("all", items)]


def measure_flag_rate(
    name: str, pairs: list[tuple[str, str]], source_language: str, language: str
) -> dict[str, object]:
    """Return the rate of flagged texts among human-written (source, output) `pairs`."""
    start = time.process_time()
    flagged_count = sum(
        bool(find_unsupported(output, source, language=language, source_language=source_language))
        for source, output in pairs
    )
    return {
        "Human-written pairs": name,
        "Flagged": format_ratio(flagged_count, len(pairs)),
        "CPU ms a pair": f"{1000 * (time.process_time() - start) / len(pairs):.1f}",
    }


def evaluate_genuine_pairs(corpora: Path) -> list[dict[str, object]]:
    records = read_records(corpora / "de-en/crosslingual/valid.jsonl.xz")
    pairs = [(record["title_de"], record["title"]) for record in records]
    rows = [measure_flag_rate("German headline to English headline", pairs, "de", "en")]
    for language in ("ne", "bo"):
        records = read_records(corpora / language / "valid.jsonl.xz")
        pairs = [(record["text"], record["title"]) for record in records]
        rows.append(measure_flag_rate(f"{language} article to headline", pairs, language, language))
    lines = {
        code: list(read_lines(corpora / f"ntrex/{code}.txt.xz"))[NTREX_LINES]
        for code in ["eng", *NTREX_LANGUAGES]
    }
    for code in NTREX_LANGUAGES:
        for source, target in [(code, "eng"), ("eng", code)]:
            pairs = list(zip(lines[source], lines[target], strict=True))
            rows.append(measure_flag_rate(f"NTREX {source} to {target}", pairs, source, target))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--errors", action="store_true", help="print each disagreement")
    args = parser.parse_args()
    print(tabulate(evaluate_labels(args.corpora, prints_errors=args.errors), "keys", "pipe"))
    print()
    print(tabulate(evaluate_genuine_pairs(args.corpora), "keys", "pipe"))


if __name__ == "__main__":
    main()
