"""`python -m benchmarks.cleaning DATA`: the recall, false positives and cost of `clean`.

DATA holds ne/ and bo/ with {train,valid,test}.jsonl.xz, ntrex/, and scripts/uyghur.txt.xz.
"""

import argparse
import json
import random
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle
from pathlib import Path

import datasketch
import numpy as np
import regex
import rensa
from tabulate import tabulate

from benchmarks.shell import Shell, measure_resource_usage
from trunsum.io.lines import read_lines
from trunsum.text.sentences import split_sentences
from trunsum.text.writing import write_lines
from trunsum_preprocess.clean.config import CleanConfig
from trunsum_preprocess.clean.purity import PurityScorer
from trunsum_preprocess.clean.splits import SPLITS
from trunsum_preprocess.common.minhash import (
    BIN_COUNT,
    compute_minhash,
    estimate_similarity,
    extract_alphanumerics,
    find_duplicate_clusters,
)

EDIT_TYPES = [
    "5% of words changed",
    "2% of characters changed",
    "paragraph added",
    "paragraph dropped",
    "other byline and headline",
    "other spacing",
    "byline, paragraph, 2% of words",
]
Record = dict[str, str]
COST_INPUTS = ["ne", "bo", "ne-copies"]  # distinct articles, or edited copies of one


def read_articles(data: Path, lang: str, splits: Iterable[str]) -> list[Record]:
    paths = (data / lang / f"{split}.jsonl.xz" for split in splits)
    return [json.loads(line) for path in paths for line in read_lines(path)]


def split_paragraphs(text: str) -> list[str]:
    """Split `text` at line breaks, or into groups of two sentences if it has none."""
    if "\n" in text:
        return text.split("\n")
    sentences = split_sentences(text)
    return [" ".join(sentences[index : index + 2]) for index in range(0, len(sentences), 2)]


def split_words(text: str) -> list[str]:
    return re.findall(r"[^\s་]+[\s་]*", text)  # in Tibetan, syllables


def edit_units(
    units: list[str], fraction: float, replacements: list[str], rng: random.Random
) -> str:
    for index in rng.sample(range(len(units)), max(1, round(fraction * len(units)))):
        units[index] = rng.choice(
            ["", rng.choice(replacements), units[index] + rng.choice(replacements)]
        )
    return "".join(units)


def make_near_duplicate(
    edit_type: str, article: Record, other_articles: list[Record], rng: random.Random
) -> Record:
    """Return a copy of `article` with an edit of `edit_type`, using text from `other_articles`."""
    title, text, other_article = article["title"], article["text"], rng.choice(other_articles)
    parts, replacements = split_paragraphs(text), split_words(other_article["text"])
    if "byline" in edit_type:
        title = "".join(rng.choices(replacements, k=8))
        parts = [
            "".join(rng.choices(replacements, k=5)),
            *parts,
            "".join(rng.choices(replacements, k=3)),
        ]
    if edit_type == "paragraph dropped" and len(parts) > 1:
        del parts[rng.randrange(len(parts))]
    elif "paragraph" in edit_type:  # an article of one paragraph gets a second
        parts.insert(
            rng.randint(0, len(parts)), rng.choice(split_paragraphs(other_article["text"]))
        )
    text = "\n".join(parts)
    if "words" in edit_type:
        text = edit_units(
            split_words(text), int(re.search(r"\d+", edit_type)[0]) / 100, replacements, rng
        )
    elif "characters" in edit_type:
        text = edit_units(list(text), 0.02, list(other_article["text"]), rng)
    elif "spacing" in edit_type:
        text = re.sub(r"\s", lambda _: rng.choice(["", " ", " ", "  ", "\xa0"]), text)
    return {"title": title, "text": text}


def generate_distinct_articles(
    real_articles: list[Record], count: int, rng: random.Random
) -> Iterator[Record]:
    """Yield articles with real lengths, made of random real sentences. A third have a footer."""
    sentences = [
        sentence for record in real_articles for sentence in split_sentences(record["text"])
    ]
    for article_index in range(count):
        template, text = rng.choice(real_articles), ""
        while len(text) < len(template["text"]):
            text += rng.choice(sentences) + rng.choice(" \n")
        footer = real_articles[0]["title"] if article_index % 3 == 0 else ""
        yield {"title": f"{template['title']} {article_index}", "text": text + "\n" + footer}


def compute_trigram_jaccard(first: str, second: str) -> float:
    """Return the exact Jaccard index on word trigrams, not the shingles that `clean` uses."""
    word_lists = (regex.findall(r"[\p{L}\p{M}\p{N}]+", text) for text in (first, second))
    first_trigrams, second_trigrams = (
        set(zip(words, words[1:], words[2:], strict=False)) for words in word_lists
    )
    return len(first_trigrams & second_trigrams) / max(len(first_trigrams | second_trigrams), 1)


def build_clean_command(
    records: Iterable[Record], lang: str, directory: Path
) -> tuple[object, ...]:
    source = directory.with_suffix(".jsonl")
    write_lines(source, (json.dumps(record, ensure_ascii=False) for record in records))
    return "trunsum-preprocess", "clean", source, "--lang", lang, "-o", directory


def count_duplicate_outcomes(shell: Shell, data: Path, lang: str, seed: int) -> Counter[str]:
    """Shuffle near duplicates of held-out articles into the corpus, and count what `clean` does."""
    rng, held_out = random.Random(seed), read_articles(data, lang, ["valid", "test"])
    real_articles = [
        record | {"id": str(index)}
        for index, record in enumerate(held_out + read_articles(data, lang, ["train"]))
    ]
    copies = [
        make_near_duplicate(edit_type, real_articles[index], real_articles, rng)
        | {"id": f"{index} copy", "kind": edit_type}
        for index in range(len(held_out))
        for edit_type in [EDIT_TYPES[(index + seed) % len(EDIT_TYPES)]]
    ]
    records, directory = (
        rng.sample(real_articles + copies, len(real_articles + copies)),
        shell.directory / f"{lang}{seed}",
    )
    shell.run(*build_clean_command(records, lang, directory))

    split_by_id, duplicate_of = {}, {}
    for name in [*SPLITS, "dropped"]:
        for record in map(json.loads, read_lines(directory / f"{name}.jsonl")):
            if name in SPLITS:
                split_by_id[record["id"]] = name
            elif location := record.get("duplicate_of"):
                duplicate_of[record["id"]] = records[int(location.split()[-1]) - 1]
    counts: Counter[str] = Counter(real=len(real_articles))
    for copy in copies:
        pair = [copy["id"], copy["id"].split()[0]]
        for name in copy["kind"], "all kinds":
            counts[f"planted {name}"] += 1
            counts[f"found {name}"] += any(record_id in duplicate_of for record_id in pair)
        counts["pairs across splits"] += (
            len({split_by_id[record_id] for record_id in pair if record_id in split_by_id}) > 1
        )
    by_id = {record["id"]: record for record in records}
    signatures = {
        record_id: compute_minhash(by_id[record_id]["text"], 8) for record_id in split_by_id
    }
    train = np.array(
        [signatures[record_id] for record_id in split_by_id if split_by_id[record_id] == "train"]
    )
    for record_id in split_by_id:
        if (
            split_by_id[record_id] != "train"
        ):  # compared with every training article, without an index
            counts["held out"] += 1
            counts["leaked"] += estimate_similarity(train, signatures[record_id]).max() >= 0.35
    for record_id, original in duplicate_of.items():
        # One article of a planted pair may be removed. Any other removal counts as an error.
        source = record_id.split()[0]
        if record_id == source and f"{source} copy" not in split_by_id:
            counts["other removals"] += 1
            counts["doubtful"] += (
                compute_trigram_jaccard(by_id[record_id]["text"], original["text"]) < 0.5
            )
    return counts


def report_duplicates(shell: Shell, args: argparse.Namespace) -> None:
    columns = {}
    for lang in "ne", "bo":
        counts = sum(
            (count_duplicate_outcomes(shell, args.data, lang, seed) for seed in args.seeds),
            Counter(),
        )
        fractions = {
            name: (counts[f"found {name}"], counts[f"planted {name}"])
            for name in [*EDIT_TYPES, "all kinds"]
        }
        fractions["other articles removed"] = counts["other removals"], counts["real"]
        fractions["  with under half of word 3-grams shared"] = counts["doubtful"], counts["real"]
        fractions["pairs across splits"] = (
            counts["pairs across splits"],
            counts["planted all kinds"],
        )
        fractions["held out, 0.35 or more like one in train"] = counts["leaked"], counts["held out"]
        columns[""] = list(fractions)
        columns[lang] = [
            f"{numerator / denominator:.2%} ({numerator} of {denominator})"
            for numerator, denominator in fractions.values()
        ]
    print(tabulate(columns, "keys"), end="\n\n")


def report_uyghur(shell: Shell, args: argparse.Namespace) -> None:
    purity, rows = PurityScorer("ug"), []
    for name in "ntrex/uig", "scripts/uyghur", "ntrex/arb":
        lines = list(read_lines(args.data / f"{name}.txt.xz"))
        lines = lines[len(lines) // 2 :]  # the rules were written from the first half
        texts = ["\n".join(lines[index : index + 10]) for index in range(0, len(lines), 10)]
        for unit, items in ("1 line", lines), ("10 lines", texts):
            fractions = list(map(purity, items))
            thresholds = CleanConfig.train_purity, CleanConfig.test_purity
            passed = [
                f"{sum(fraction >= threshold for fraction in fractions) / len(items):.1%}"
                for threshold in thresholds
            ]
            rows.append([name, unit, len(items), *passed])
    print(tabulate(rows, ["as Uyghur", "texts of", "count", "lenient", "strict"]), end="\n\n")


def report_cost(shell: Shell, args: argparse.Namespace) -> None:
    rows, rng = [], random.Random(1)
    for name in args.inputs:
        lang, is_copies = name[:2], name.endswith("copies")
        real_articles = read_articles(args.data, lang, ["train"])
        articles = generate_distinct_articles(real_articles, args.articles, rng)
        if is_copies:
            articles = (
                make_near_duplicate(EDIT_TYPES[0], real_articles[0], real_articles[:50], rng)
                for _ in range(args.articles)
            )
        directory = shell.directory / f"cost{len(rows)}"
        command = build_clean_command(articles, lang, directory)
        start = time.perf_counter()
        usage = measure_resource_usage(shell, command)
        splits = json.loads((directory / "corpus.json").read_text())["splits"]
        kept_count = sum(split["articles"] for split in splits.values())
        source = directory.with_suffix(".jsonl")
        size = source.stat().st_size / 1e6
        rows.append(
            [
                name,
                args.articles,
                size,
                kept_count,
                splits["test"]["articles"],
                time.perf_counter() - start,
                *usage,
            ]
        )
        source.unlink()
        shutil.rmtree(directory)
    headers = ["input", "articles", "MB", "kept", "in test", "wall s", "CPU s", "peak MiB"]
    print(tabulate(rows, headers, floatfmt=".1f", intfmt=","), end="\n\n")


def split_shingles(text: str) -> list[str]:
    letters = extract_alphanumerics(text).tobytes().decode("utf-32-le")
    return [letters[index : index + 8] for index in range(len(letters) - 7)]


def deduplicate_with_trunsum(texts: list[str]) -> list[bool]:
    signatures = np.array([compute_minhash(text, 8) for text in texts])
    lengths = np.array([*map(len, texts)])
    return list(~find_duplicate_clusters(signatures, lengths, CleanConfig.similarity).is_retained)


def deduplicate_with_rensa(
    texts: list[str], units: Callable[[str], list[str]] = split_shingles
) -> list[bool]:
    seen = rensa.RMinHashDeduplicator(CleanConfig.similarity, BIN_COUNT, True, 64)
    minhashes = rensa.RMinHash.from_token_sets(map(units, texts), BIN_COUNT, 42)
    return [not seen.add(str(index), minhash) for index, minhash in enumerate(minhashes)]


def deduplicate_with_datasketch(texts: list[str]) -> list[bool]:
    seen, is_duplicate = datasketch.MinHashLSH(CleanConfig.similarity, BIN_COUNT), []
    units = ([shingle.encode() for shingle in split_shingles(text)] for text in texts)
    for index, minhash in enumerate(datasketch.MinHash.generator(units, num_perm=BIN_COUNT)):
        is_duplicate.append(bool(seen.query(minhash)))
        if not is_duplicate[-1]:
            seen.insert(index, minhash)
    return is_duplicate


def report_libraries(shell: Shell, args: argparse.Namespace) -> None:
    """Time the near-duplicate search alone, on texts in memory and on one core."""
    searches = {
        "trunsum": deduplicate_with_trunsum,
        "rensa": deduplicate_with_rensa,
        "rensa, on single words": lambda texts: deduplicate_with_rensa(texts, str.split),
        "datasketch": deduplicate_with_datasketch,
    }
    rows, rng = [], random.Random(args.seeds[0])
    deduplicate_with_trunsum(["to load SciPy"] * 2)
    for lang in "ne", "bo":
        held_out = read_articles(args.data, lang, ["valid", "test"])
        real_articles = held_out + read_articles(args.data, lang, ["train"])
        copies = [
            make_near_duplicate(edit_type, record, real_articles, rng)
            for edit_type, record in zip(cycle(EDIT_TYPES), held_out)
        ]
        texts = [record["text"] for record in real_articles + copies]
        for name, search in searches.items():
            start = time.process_time()
            is_duplicate = search(texts)
            seconds = time.process_time() - start
            recall, false_positive_rate = (
                np.mean(is_duplicate[len(real_articles) :]),
                np.mean(is_duplicate[: len(real_articles)]),
            )
            rows.append(
                [lang, name, len(texts), seconds, f"{recall:.1%}", f"{false_positive_rate:.2%}"]
            )
    headers = ["", "search", "texts", "CPU s", "found", "others removed"]
    print(tabulate(rows, headers, floatfmt=".2f"), end="\n\n")


REPORTS = {
    "duplicates": report_duplicates,
    "uyghur": report_uyghur,
    "libraries": report_libraries,
    "cost": report_cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--articles", type=int, default=20_000, help="for the cost")
    parser.add_argument("--inputs", nargs="+", choices=COST_INPUTS, default=COST_INPUTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for report_name in args.only:
            REPORTS[report_name](Shell(Path(scratch), timeout=3600), args)


if __name__ == "__main__":
    main()
