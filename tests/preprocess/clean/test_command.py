"""`trunsum-preprocess clean`, end to end on random Devanagari articles."""

import csv
import json
import random
import subprocess
import sys

import pytest

from trunsum_preprocess.cli import main
from trunsum_preprocess.prepare.run import prepare

SPLITS = "train", "valid", "test"


def generate_words(rng, count):
    syllables = [
        consonant + vowel for consonant in "कखगचजटडतदनपबमयरलवसह" for vowel in ["", *"ािीुेो"]
    ]
    return " ".join("".join(rng.choices(syllables, k=3)) for _ in range(count))


def generate_articles(count, seed=0):
    rng = random.Random(seed)
    return [
        {
            "id": index,
            "title": generate_words(rng, 6),
            "text": f"{generate_words(rng, 30)}\n{generate_words(rng, 30)}",
        }
        for index in range(count)
    ]


def read_outputs(directory):
    return {
        name: [json.loads(line) for line in (directory / f"{name}.jsonl").read_text().splitlines()]
        for name in [*SPLITS, "dropped", "boilerplate"]
    }


def index_by_id(outputs):
    return {record["id"]: record for split in SPLITS for record in outputs[split]}


@pytest.fixture
def run_clean(tmp_path, monkeypatch):
    """Run the command on records in `tmp_path`, and return its exit code."""
    monkeypatch.chdir(tmp_path)

    def run_command(records, *flags):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return main(["clean", "in.jsonl", "--lang", "ne", "-o", "out", "--workers", "1", *flags])

    return run_command


@pytest.fixture
def clean_records(run_clean, tmp_path):
    """Run the command, which must succeed, and return the records of each output file."""

    def clean_and_read(records, *flags):
        assert run_clean(records, *flags) == 0
        return read_outputs(tmp_path / "out")

    return clean_and_read


def test_clean_retains_each_record_or_gives_a_drop_reason(clean_records, tmp_path, capsys):
    expected = [record | {"tags": ["x", "\ud83d"]} for record in generate_articles(40)]
    title, text = expected[0]["title"], expected[0]["text"]
    dropped_by_reason = {
        "duplicate": {"title": "अर्को", "text": f"<p>{text}</p>"},
        "near duplicate": {"title": "अर्को", "text": f"संवाददाता\n{text}"},
        "no headline": {"title": "😀", "text": text},
        "no text": {"title": title, "text": "<br>"},
        "headline repeated": {"title": title, "text": f"{title} {text}"},
        "script or language": {"title": title, "text": "All in English"},
    }
    noisy = [
        record | {"text": f"{record['title']}\n{record['text']} 🙏\n<p>थप पढ्नुहोस्</p>"}
        for record in expected
    ]
    outputs = clean_records([*noisy, *dropped_by_reason.values()])

    assert index_by_id(outputs) == dict(enumerate(expected))
    assert [len(outputs[split]) for split in SPLITS] == [36, 2, 2]
    assert outputs["boilerplate"] == [{"line": "थप पढ्नुहोस्", "articles": 40}]
    for line, (reason, record) in enumerate(dropped_by_reason.items(), 41):
        drop_fields = {"drop_reason": reason, "drop_place": f"in.jsonl, line {line}"}
        drop_fields |= {"duplicate_of": "in.jsonl, line 1"} if "duplicate" in reason else {}
        assert outputs["dropped"][line - 41] == record | drop_fields
    mean_length = sum(len(record["text"]) for record in outputs["train"]) / 36
    row = next(line for line in capsys.readouterr().out.splitlines() if " train " in line)
    assert "6.0 / 60.0" in row and row.endswith(f"{mean_length:.1f}")

    report = prepare(tmp_path / "out/corpora.yaml", tmp_path / "data", None, 1)
    assert [report.counts["news", split].kept for split in SPLITS] == [36, 2, 2]


def test_boilerplate_detection_counts_duplicates_once(clean_records):
    records, rng = generate_articles(10), random.Random(1)
    copies = [
        {"title": generate_words(rng, 6), "text": f"{generate_words(rng, 2)}\n{records[0]['text']}"}
        for _ in range(30)
    ]
    outputs = clean_records(records + copies)
    assert index_by_id(outputs) == dict(enumerate(records)) and not outputs["boilerplate"]


def test_deduplication_ignores_a_long_boilerplate_footer(clean_records):
    records, footer = generate_articles(30), generate_words(random.Random(1), 120)
    outputs = clean_records(
        [record | {"text": f"{record['text']}\n{footer}"} for record in records]
    )
    assert index_by_id(outputs) == dict(enumerate(records))


def test_split_keeps_clusters_together_and_holds_out_only_pure_ones(clean_records):
    records, rng = generate_articles(90), random.Random(1)
    for index, record in enumerate(records[:60]):
        similar = {
            "title": generate_words(rng, 6),
            "text": f"{record['text'][:-150]} {generate_words(rng, 24)}",
        }
        if index >= 40:
            similar = {"title": record["title"], "text": generate_words(rng, 60)}
        if index % 2:
            similar["text"] += " with some English"
        records.append(similar | {"id": 90 + index})
    outputs = clean_records(records, "--valid", "30", "--test", "40")
    split_by_id = {record["id"]: split for split in SPLITS for record in outputs[split]}
    assert [len(outputs[split]) for split in SPLITS] == [80, 30, 40]
    assert all(split_by_id[index] == split_by_id[90 + index] for index in range(60))
    assert {split_by_id[index] for index in range(1, 60, 2)} == {"train"}


def test_manifest_omits_empty_splits(clean_records, tmp_path, caplog):
    outputs = clean_records(
        [
            record | {"text": record["text"] + " with some English"}
            for record in generate_articles(20)
        ]
    )
    assert len(outputs["train"]) == 20 and "test has only 0 of 1" in caplog.text
    assert "test" not in (tmp_path / "out/corpora.yaml").read_text()


def test_split_depends_on_seed_but_not_on_order_or_workers(clean_records, monkeypatch):
    records = generate_articles(60)
    first = clean_records(records)
    monkeypatch.setattr("trunsum_preprocess.clean.passes._BATCH_CHARACTERS", 5000)
    assert clean_records(records, "--workers", "2") == first
    assert clean_records(records[::-1])["test"] == first["test"][::-1]
    assert clean_records(records, "--seed", "2")["test"] != first["test"]


def test_clean_applies_headline_policy_and_stop_word_flags(clean_records):
    records = generate_articles(3)
    records[0]["text"] += f" र {records[0]['title']}"
    records[1]["text"] += f"\n{records[1]['title']}"
    outputs = clean_records(records, "--repeated-headlines", "keep")
    assert index_by_id(outputs) == dict(enumerate(records))
    assert list(index_by_id(clean_records(records, "--repeated-headlines", "drop"))) == [2]
    text = index_by_id(clean_records(records, "--remove-stop-words"))[0]["text"]
    assert text == records[0]["text"].replace(" र ", " ")


def test_clean_reads_csv_from_standard_input(tmp_path):
    records = generate_articles(5)
    with (tmp_path / "in.csv").open("w", encoding="utf-16", newline="") as file:
        rows = [[record["title"], record["text"], "x"] for record in records]
        csv.writer(file, delimiter=";").writerows([["Headline", "content", "text"], *rows])
    flags = "--format csv --title-field headline --text-field content --lang ne -o out"
    program = "import sys; from trunsum_preprocess.cli import main; sys.exit(main())"
    input_bytes = (tmp_path / "in.csv").read_bytes()
    command = [sys.executable, "-c", program, "clean", *flags.split()]
    subprocess.run(command, input=input_bytes, cwd=tmp_path, check=True, capture_output=True)
    expected = [
        {"raw_text": "x", "title": record["title"], "text": record["text"]} for record in records
    ]
    assert read_outputs(tmp_path / "out")["train"] == expected


@pytest.mark.parametrize(
    ("records", "flags", "message"),
    [
        ([*generate_articles(2), {"title": "x"}], [], "in.jsonl, line 3: no field 'text'"),
        ([], [], "no articles in in.jsonl"),
        (generate_articles(3), ["--lang", "bo"], "script or language: 3"),
        (generate_articles(3), ["--test", "3"], "leave none of the 3"),
        (generate_articles(3), ["out/train.jsonl"], "would be replaced"),
        (generate_articles(3), ["-o", "."], "name a new directory"),
        (generate_articles(3), ["--boilerplate", "1"], "--boilerplate 1 would remove every line"),
    ],
)
def test_error_preserves_the_existing_corpus(
    run_clean, clean_records, tmp_path, capsys, records, flags, message
):
    before = clean_records(generate_articles(4))
    assert run_clean(records, *flags) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert read_outputs(tmp_path / "out") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out"]


def test_clean_warns_of_a_frequent_headline(clean_records, capsys, caplog):
    records = generate_articles(30)
    clean_records(records[:10] + [record | {"title": "हिमाल खबर"} for record in records[10:]])
    assert (
        "20 of 30 articles have the headline 'हिमाल खबर'" in capsys.readouterr().err + caplog.text
    )
