"""Stock fairseq binarizes the data, trains the models and is the oracle for their outputs."""

import argparse
import collections
import contextlib
import io
import json
import shutil
from unittest import mock

import numpy as np
import pytest
import sentencepiece
import tokenizers
import torch
from fairseq.logging.meters import AverageMeter
from fairseq_cli import preprocess
from omegaconf import OmegaConf

import trunsum
from tests import commands
from tests.builders import generate_word_pairs
from tests.pretrained.test_fine_tuning import run_fine_tuning
from trunsum.cli.main import main
from trunsum.data.manifest import read_manifest
from trunsum.errors import UserError
from trunsum.pretrained.import_fairseq import import_checkpoint
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.fairseq_tokenizer import BpeSegmenter
from trunsum_preprocess.prepare import prepare

SPLITS = {
    "train": [*generate_word_pairs(60, 1, 1, 4), *((f"Ü{n}", f"x{n}") for n in range(10))],
    "test": [*generate_word_pairs(5, 2, 1, 4), ("Zug Qualm council", "train"), ("Ü3", "x3")],
}
SOURCES = [source for source, _ in SPLITS["test"]]
TRAINING_FLAGS = (
    f"--task translation --arch transformer {commands.SIZE_FLAGS} --encoder-layers 1 "
    "--decoder-layers 1 --criterion cross_entropy --optimizer adam --lr 5e-3 --max-tokens 4000 "
    "--max-update 40 --num-workers 0 --disable-validation --save-interval 1000"
)
# The subword type -> the flags of fairseq-preprocess, fairseq-train and fairseq-generate.
VARIANTS = {
    "sentencepiece": (
        "",
        "--share-decoder-input-output-embed --encoder-attention-heads 2 --activation-fn gelu",
        "--remove-bpe sentencepiece",
    ),
    "bpe": (
        "--joined-dictionary",
        "--share-all-embeddings --encoder-normalize-before --decoder-normalize-before "
        "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --no-scale-embedding",
        "--remove-bpe",
    ),
    "words": (
        "--thresholdtgt 2 --dataset-impl lazy",
        "--decoder-attention-heads 1 --dataset-impl lazy",
        "--dataset-impl lazy",
    ),
}


def train_segmenter(variant, directory):
    """Write any subword file, and return its flags for `trunsum import` and the segmenter."""
    texts = [text for pair in SPLITS["train"] for text in pair]
    if variant == "sentencepiece":
        path = directory / "spm.model"
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_prefix=path.with_suffix(""),
            vocab_size=80,
            model_type="bpe",
            minloglevel=2,
        )
        processor = sentencepiece.SentencePieceProcessor(str(path))
        return ["--sentencepiece-model", path], lambda s: " ".join(processor.encode_as_pieces(s))
    if variant == "words":
        return [], str
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(end_of_word_suffix="</w>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    options = {"vocab_size": 85, "end_of_word_suffix": "</w>", "show_progress": False}
    tokenizer.train_from_iterator([*texts, "Qualm"], tokenizers.trainers.BpeTrainer(**options))
    _, codes = tokenizer.model.save(str(directory))

    def segment_text(text):
        return " ".join(f"{t}@@" for t in tokenizer.encode(text).tokens).replace("</w>@@", "")

    return ["--bpe-codes", codes], segment_text


@pytest.fixture(scope="module", params=list(VARIANTS))
def stock_run(request, tmp_path_factory):
    """The variant, and a directory with data-bin, checkpoint_last.pt and the imported model."""
    variant, directory = request.param, tmp_path_factory.mktemp(request.param)
    import_flags, segment_text = train_segmenter(variant, directory)
    for split, pairs in SPLITS.items():
        for language, texts in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            lines = (f"{segment_text(text)}\n" for text in texts)
            (directory / f"{split}.{language}").write_text("".join(lines))
    flags = "preprocess -s de -t en --trainpref train --testpref test --destdir data-bin"
    with (
        contextlib.chdir(directory),
        mock.patch("sys.argv", f"{flags} {VARIANTS[variant][0]}".split()),
    ):
        preprocess.cli_main()
    data, checkpoint = directory / "data-bin", directory / "checkpoint_last.pt"
    commands.run_train(data, directory, VARIANTS[variant][1], TRAINING_FLAGS)
    arguments = ["import", checkpoint, "--data", data, *import_flags, "-o", directory / "model"]
    main(list(map(str, arguments)))
    return variant, directory


only_words = pytest.mark.parametrize("stock_run", ["words"], indirect=True)


def write_manifest(directory, data_bin, languages=("de", "en"), **fields):
    corpus = {"task": "translate", "source_lang": languages[0], "target_lang": languages[1]}
    corpus |= {"train": str(data_bin)} | fields
    (directory / "corpora.yaml").write_text(json.dumps({"corpora": {"old": corpus}}))
    return directory / "corpora.yaml"


def read_pairs(manifest):
    (corpus,) = read_manifest(manifest).corpora
    return [texts for files in corpus.splits["train"] for _, texts in files]


def test_both_engines_match_fairseq_generate(stock_run):
    variant, directory = stock_run
    flags = f"--task translation --num-workers 0 --nbest 2 {VARIANTS[variant][2]}"
    output = commands.run_generate(directory / "data-bin", directory / "checkpoint_last.pt", flags)
    assert len(set(output.best_hypotheses)) > 3
    assert ("<unk>" in output.best_hypotheses) == (variant == "words")
    results = trunsum.load(directory / "model").generate(SOURCES, nbest=2)
    assert [[c.output for c in result.candidates] for result in results] == output.get_lines("D")
    rows = (line.split("\t") for line in output.stdout.splitlines() if line.startswith("D-"))
    scores = sorted(float(score) * np.log(2) for _, score, _ in rows)  # it prints base 2
    actual_scores = sorted(c.score for result in results for c in result.candidates)
    assert actual_scores == pytest.approx(scores, abs=1e-4)
    # CTranslate2 renormalizes without <pad>, which reorders the beams of such weak models.
    options = ({}, {"engine": "ctranslate2", "precision": "fp32"})
    models = (trunsum.load(directory / "model", **keywords) for keywords in options)
    expected, actual = (model.translate(SOURCES, beam=1) for model in models)
    assert actual == expected


def test_data_bin_is_read_as_original_text(stock_run, tmp_path):
    variant, directory = stock_run
    expected = [
        (source, "<unk>" if variant == "words" and target[0] == "x" else target)
        for source, target in SPLITS["train"]
    ]
    data = directory / "data-bin"
    assert read_pairs(write_manifest(tmp_path, data)) == expected
    assert read_pairs(write_manifest(tmp_path, data, ("en", "de"))) == [p[::-1] for p in expected]
    segmented = read_pairs(write_manifest(tmp_path, data, ("fr", "fr"), format="lines"))
    assert [source for source, _ in segmented] == (directory / "train.de").read_text().splitlines()


def test_fine_tuning_learns_tokens_of_source_dictionary(stock_run, tmp_path):
    variant, directory = stock_run
    (tmp_path / "text").write_text("Zug\nRat\n")
    files = {"source": "text", "target": "text"}
    prepare(
        write_manifest(tmp_path, None, ("de", "de"), train=files),
        tmp_path / "data",
        directory / "model",
        workers=1,
    )
    lora_flag = "--lora-rank 4" if variant == "bpe" else ""
    run_fine_tuning(
        tmp_path / "data", directory / "model", f"--max-update 30 --lr 1e-2 {lora_flag}"
    )
    export_checkpoints([tmp_path / "checkpoint_last.pt"], tmp_path / "data", tmp_path / "model")
    assert trunsum.load(tmp_path / "model").translate(["Zug", "Rat"], beam=1) == ["Zug", "Rat"]


@only_words
def test_prepare_warns_of_unknown_tokens(stock_run, tmp_path):
    manifest_options = {"languages": ("de", "de"), "train": {"source": "text", "target": "text"}}
    for text, is_reported in ("Zug Rat", False), ("Zug Rat.", True):
        (tmp_path / "text").write_text(text)
        manifest = write_manifest(tmp_path, None, **manifest_options)
        report = str(prepare(manifest, tmp_path / "data", stock_run[1] / "model", workers=1))
        assert ("50% of the tokens of train.old are <unk>" in report) == is_reported
        assert ("warning" in report) == is_reported


def convert_to_argparse_format(state):
    """Version 0.8: flags in `args`, meters, merged projections and numbered norms."""
    weights = {
        key.replace("encoder.layers.0.self_attn_layer_norm", "encoder.layers.0.layer_norms.0")
        .replace("encoder.layers.0.final_layer_norm", "encoder.layers.0.layer_norms.1")
        .replace("output_projection.weight", "embed_out"): weight
        for key, weight in state["model"].items()
    }
    for key in [key for key in weights if "q_proj." in key]:
        parts = [weights.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    meters = collections.OrderedDict(loss=AverageMeter(), bleu=np.arange(2), best=np.float64(1))
    return {"args": state["cfg"]["model"], "model": weights, "extra_state": meters}


def convert_to_omegaconf_format(state):
    model = {"_name": "transformer", "decoder": {"attention_heads": 1}, "lr": [0.1]}
    config = OmegaConf.create({"model": model, "task": {"_name": "translation"}})
    return state | {"cfg": config, "args": None}


@only_words
@pytest.mark.parametrize("convert", [convert_to_argparse_format, convert_to_omegaconf_format])
def test_older_formats_give_same_model(stock_run, tmp_path, convert):
    _, directory = stock_run
    with torch.serialization.safe_globals([argparse.Namespace]):
        state = convert(torch.load(directory / "checkpoint_last.pt"))
    torch.save(state, tmp_path / "old.pt", _use_new_zipfile_serialization=not state["args"])
    import_checkpoint(tmp_path / "old.pt", directory / "data-bin", tmp_path / "model")
    actual, expected = (ModelDirectory.read(path / "model") for path in (tmp_path, directory))
    assert actual.config.copy_without_dropout() == expected.config
    assert actual.compute_checksum() == expected.compute_checksum()


@only_words
def test_dictionaries_alone_need_target_language(stock_run, tmp_path):
    _, directory = stock_run
    for path in directory.glob("data-bin/dict.*"):
        shutil.copy(path, tmp_path)
    arguments = directory / "checkpoint_last.pt", tmp_path, tmp_path / "model"
    with pytest.raises(UserError, match="name its target"):
        import_checkpoint(*arguments)
    assert import_checkpoint(*arguments, to="en").metadata.input_languages == {"translate": ["de"]}


class FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return io.open, (str(self.path), "w")


@only_words
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, path: s.update(extra_state=FileCreator(path)), "would run '_?io.open'"),
        (lambda s, _: s.pop("model"), "not a checkpoint of fairseq-train"),
        (lambda s, _: s["cfg"]["task"].update(_name="trunsum"), "use `trunsum export`"),
        (lambda s, _: setattr(s["cfg"]["model"], "_name", "lstm"), "has --arch lstm"),
        (lambda s, _: s["model"].update(extra=torch.ones(1)), "weight extra belongs to"),
        (lambda s, _: s["model"].pop("decoder.layers.0.fc2.bias"), "has no 'decoder.layers"),
        (
            lambda s, _: s["cfg"]["model"].__dict__.update(source_lang="en", target_lang="de"),
            "source tokens, but",
        ),
    ],
)
def test_unsafe_or_unsupported_checkpoint_is_rejected(stock_run, tmp_path, change, message):
    _, directory = stock_run
    with torch.serialization.safe_globals([argparse.Namespace]):
        state = torch.load(directory / "checkpoint_last.pt")
    change(state, tmp_path / "created")
    torch.save(state, tmp_path / "bad.pt")
    with pytest.raises(UserError, match=message):
        import_checkpoint(tmp_path / "bad.pt", directory / "data-bin", tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.pt"]


@only_words
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.de-en.en.bin", bytes(8), "it has 2 ids, but"),
        ("train.de-en.en.idx", b"FSHUF", "not of --dataset-impl"),
        ("dict.de.txt", b"Rat 1\n", "an id that dict.de.txt lacks"),
        ("dict.de.txt", b"Rat 1\nZug\n", r"dict.de.txt, line 2: expected a token"),
    ],
)
def test_damaged_data_bin_is_rejected(stock_run, tmp_path, name, content, message):
    data = shutil.copytree(stock_run[1] / "data-bin", tmp_path / "data-bin")
    (data / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_pairs(write_manifest(tmp_path, data))


@pytest.mark.parametrize(
    "codes",
    [
        "#version: 0.2\nl o\nlo w</w>\ne r</w>",
        "l o 9\nlo w</w> 5\ne r</w> 2",  # fastBPE
        "l o\nw </w>\nlo w</w>\ne r\ner </w>",  # subword-nmt's first version
    ],
)
def test_each_format_of_bpe_codes_gives_same_subwords(codes):
    expected = ["low", "lo@@", "w@@", "er", "x"]
    assert BpeSegmenter(codes).segment_text("low lower x") == expected
    assert BpeSegmenter(codes).segment_text(" ".join(expected)) == expected
