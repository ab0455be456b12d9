import subprocess
import sys

import pytest

from tests.preprocess.texts import decode_pairs, generate_pairs
from trunsum.errors import UserError
from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.vocabulary import Direction
from trunsum_preprocess.cli import main
from trunsum_preprocess.common import chunks
from trunsum_preprocess.prepare import prepare

ALIGNED = {"task": "translate", "train": {"source": "a.src", "target": "a.tgt"}}
SCRIPTS = [
    "你好，真的吗？",
    "गर्\u200dयो",
    "می\u200cرود",
    "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ",
    "𠮷野家",
    "low ▁ and ▅ blocks▁",
]


def read_all_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def test_unicode_line_breaks_do_not_misalign_pairs(prepared, tmp_path):
    (tmp_path / "a.src").write_bytes("\ufeffa\rb\nc\u2028d\ne\x85f\ng h\r\n".encode())
    (tmp_path / "a.tgt").write_bytes(b"1\n2\n3\n4\n")
    pairs = decode_pairs(prepared(news=ALIGNED), "news")
    assert pairs == [("a b", "1"), ("c d", "2"), ("e f", "3"), ("g h", "4")]


@pytest.mark.parametrize(("sources", "targets"), [(4, 3), (2, 9)])
def test_unequal_line_counts_give_a_one_line_error_and_no_output(
    manifest, tmp_path, capsys, sources, targets
):
    (tmp_path / "a.src").write_text("x\n" * sources)
    (tmp_path / "a.tgt").write_text("y\n" * targets)
    assert main(["prepare", str(manifest(news=ALIGNED)), str(tmp_path / "data")]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert f"{tmp_path}/a.src has {sources} lines but {tmp_path}/a.tgt has {targets}" in error
    assert {path.name for path in tmp_path.iterdir()} == {"a.src", "a.tgt", "corpora.yaml"}


def test_control_token_in_an_article_is_encoded_as_text(prepared):
    data = prepared(titles={"train": [("The <Trans> tag is new", "Tag")] * 50})
    vocabulary = data.vocabulary
    source = vocabulary.build_source_ids(
        data.split("titles", "train").source[0], Direction("summarize", "en"), 512
    )
    controls = [vocabulary.symbols[index] for index in source if index in vocabulary.control_ids]
    assert controls == ["<Summary>", "<2en>"]
    assert vocabulary.decode(source) == "The <Trans> tag is new"


@pytest.mark.parametrize("split", ["train", "test"])
def test_seen_and_unseen_scripts_round_trip(prepared, split):
    pairs = [(text, text) for text in SCRIPTS]
    data = prepared(latin={"train": generate_pairs(20)}, scripts={split: pairs})
    assert decode_pairs(data, "scripts", split) == pairs
    assert all(UNK not in ids for ids in data.split("scripts", split).source)


def test_corpora_keep_their_order_and_language_codes(prepared):
    data = prepared(
        titles={"source_lang": "ne", "target_lang": "ne", "train": [("आज पानी पर्छ", "पानी")]},
        news={"task": "translate", "source_lang": "ne", "weight": 3, "train": [("घर", "house")]},
    )
    actual = [
        (name, corpus.task, corpus.source_lang, corpus.target_lang, corpus.weight, corpus.sizes)
        for name, corpus in data.corpora.items()
    ]
    assert actual == [
        ("titles", "summarize", "ne", "ne", 1, {"train": 1}),
        ("news", "translate", "ne", "en", 3, {"train": 1}),
    ]
    assert decode_pairs(data, "titles") == [("आज पानी पर्छ", "पानी")]
    assert decode_pairs(data, "news") == [("घर", "house")]


def test_valid_items_are_all_kept_with_their_original_references(prepared):
    valid = [("one", " cafe\u0301\nau  lait "), ("", "no source"), ("no target", "")]
    data = prepared(titles={"train": generate_pairs(20), "valid": valid})
    assert data.split("titles", "valid").references() == [target for _, target in valid]
    assert decode_pairs(data, "titles", "valid") == [("one", "café au lait"), *valid[1:]]


def test_command_reports_counts_and_removals(manifest, tmp_path, capsys):
    train = [("fine", "A"), ("The  ferry\nsank .", "B"), (" ", "C"), ("d", ""), ("a b " * 600, "E")]
    path = manifest(wire={"train": train}, titles={"test": [("The ferry sank.", "Ferry")]})
    assert main(["prepare", str(path), str(tmp_path / "data"), "--workers", "1"]) == 0
    output = capsys.readouterr().out
    removal = (
        "train.wire (wire.train.jsonl, line 2) repeats test.titles (titles.test.jsonl, line 1)"
    )
    assert removal in output
    assert (tmp_path / "data/removed.txt").read_text() == removal + "\n"
    (row,) = (line.split() for line in output.splitlines() if line.startswith("wire"))
    assert row[:4] == ["wire", "train", "2", "1"]
    assert " ".join(row[6:]) == "3 2 with an empty side, 1 in a valid or test set"


def test_overlong_count_includes_control_tokens_and_ids_are_not_truncated(
    manifest, prepared, tmp_path
):
    sizes = [(509, 511), (510, 1), (1, 512)]
    corpus = {"train": [("a " * source, "a " * target) for source, target in sizes]}
    assert prepared(titles=corpus).split("titles", "train").source.lengths.tolist() == [509, 510, 1]
    assert (
        prepare(manifest(titles=corpus), tmp_path / "data").counts["titles", "train"].overlong == 2
    )


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ({"train": [("a", "b")], "valid": []}, r"valid\.titles has no pairs .*jsonl is empty"),
        ({"train": [("a", "b")], "valid": [("a", "b")]}, "all were dropped: 1 in a valid or test"),
        ({"test": [("a", "b")]}, "no training text"),
    ],
)
def test_failed_run_keeps_the_existing_data(prepared, tmp_path, corpus, message):
    original_files = read_all_files(prepared(titles={"train": generate_pairs(5)}).directory)
    with pytest.raises(UserError, match=message):
        prepared(titles=corpus)
    assert read_all_files(tmp_path / "data") == original_files


def test_prepare_refuses_to_replace_a_directory_of_other_files(manifest, tmp_path):
    with pytest.raises(UserError, match="did not write"):
        prepare(manifest(titles={"train": generate_pairs(5)}), tmp_path)


def test_output_does_not_depend_on_workers_or_chunks(manifest, prepared, tmp_path, monkeypatch):
    pairs = generate_pairs(600)
    corpus = {"train": pairs[:500], "valid": pairs[500:]}
    data = prepared(titles=corpus)
    assert decode_pairs(data, "titles") == pairs[:500]
    monkeypatch.setattr(chunks, "_CHUNK_CHARACTERS", 500)
    prepare(manifest(titles=corpus), tmp_path / "again", workers=3)
    assert read_all_files(tmp_path / "again") == read_all_files(data.directory)


def test_prepare_imports_neither_torch_nor_fairseq():
    script = (
        "import sys, trunsum_preprocess.prepare; assert not {'torch', 'fairseq'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_help_does_not_import_the_implementations():
    script = (
        "import atexit, sys; from trunsum_preprocess.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main(['--help'])"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    modules = set(process.stderr.decode().split())
    assert "trunsum_preprocess.commands.prepare" in modules
    assert not modules & {
        f"trunsum_preprocess.{name}" for name in ("prepare", "lexicon", "embeddings")
    }


def test_trim_without_vocab_names_the_parameter_or_the_flag(tmp_path, capsys):
    with pytest.raises(UserError, match=r"`trim` .* need `vocab`"):
        prepare(tmp_path / "corpora.yaml", tmp_path / "data", trim=True)
    assert main(["prepare", str(tmp_path / "corpora.yaml"), str(tmp_path / "data"), "--trim"]) == 1
    assert "--new-pieces and --trim modify" in capsys.readouterr().err
