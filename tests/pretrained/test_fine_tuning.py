import json
import shutil
from itertools import chain

import pytest
import torch

import trunsum
from tests import commands
from tests.builders import generate_word_pairs
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.plugin.dictionary import TextDictionary
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.vocabulary import Direction
from trunsum_preprocess.prepare.run import prepare

BASE_FLAGS = "--arch trunsum_small --criterion trunsum_loss --optimizer trunsum_adam"
TIBETAN = ["བོད་ཀྱི་གསར་འགྱུར།", "བོད་ཀྱི་ལོ་རྒྱུས། ལྷ་ས།", "ལྷ་སའི་གསར་འགྱུར། Rat"]
MONGOLIAN = "ᠮᠣᠩᠭᠣᠯ ᠤᠯᠤᠰ"
PAIRS = [("Rat Stadt", "council city"), ("Zug", "train"), ("Markt Wahl", "market vote")]
EDGE_CASE_TEXTS = [
    *[
        "你好，真的吗？",
        "गर्\u200dयो",
        "می\u200cرود",
        "12\xa0km",
        "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ",
        "𠮷野家",
    ],
    *["Rat，Stadt 😀 Zug", "a\u2581b", "<unk> </s> <Trans>", "Ratབོད Stadt", "ﬁ Fluss²"],
]


def prepare_data(directory, start, corpora, **options):
    """`corpora` has the pairs for each (source language, target language)."""
    directory.mkdir(exist_ok=True)
    entries = {}
    for (source, target), pairs in corpora.items():
        name = f"{source}-{target}"
        lines = (json.dumps({"s": s, "t": t}) + "\n" for s, t in pairs)
        (directory / f"{name}.jsonl").write_text("".join(lines))
        entries[name] = {"task": "translate", "source_lang": source, "target_lang": target}
        entries[name] |= {"source_field": "s", "target_field": "t", "train": f"{name}.jsonl"}
    (directory / "corpora.yaml").write_text(json.dumps({"corpora": entries}))
    prepare(directory / "corpora.yaml", directory / "data", start, workers=1, **options)
    return directory / "data"


def run_fine_tuning(data, start, flags):
    common_flags = "--disable-validation --save-interval 1000"
    return commands.run_train(
        data, data.parent, f"--init-from {start} {common_flags} {flags}", BASE_FLAGS
    )


def load_trained_weights(data):
    return commands.load_checkpoint(data.parent / "checkpoint_last.pt")["model"]


@pytest.mark.parametrize(
    "variant", ["bart", "mbart50", "m2m", "nllb", "marian", "xlm-roberta", "t5"]
)
@pytest.mark.parametrize("trim", [False, True])
def test_extended_vocabulary_round_trips_all_text(get_imported_directory, tmp_path, variant, trim):
    corpora = {
        ("de", "en"): generate_word_pairs(20, 0),
        ("bo", "bo"): [(t, t) for t in TIBETAN * 9],
    }
    old = ModelDirectory.read(get_imported_directory(variant)).vocabulary
    new = PreparedData(
        prepare_data(tmp_path, get_imported_directory(variant), corpora, trim=trim)
    ).vocabulary
    for as_target in (False, True):
        texts = [*TIBETAN, *EDGE_CASE_TEXTS, "Hafenschule Brück"]
        rows = new.encode_normalized(texts, as_target=as_target)
        assert list(map(new.decode, rows)) == texts
        assert min(map(min, rows)) > UNK and not set(new.control_ids).intersection(chain(*rows))
        assert len(rows[0]) < len(TIBETAN[0]) / 2
    known_texts = [german for german, _ in generate_word_pairs(20, 0)]
    token_bytes = [
        [v.token_bytes[i] for i in ids] for v in (old, new) for ids in v.encode(known_texts)
    ]
    assert token_bytes[:20] == token_bytes[20:]
    assert len(set(new.symbols)) == len(new)
    if trim:
        assert len(new) < len(
            PreparedData(
                prepare_data(tmp_path, get_imported_directory(variant), corpora)
            ).vocabulary
        )
    else:
        assert new.token_bytes[: len(old)] == old.token_bytes
    second_data = prepare_data(tmp_path / "again", tmp_path / "data", {("de", "en"): [("😀", "ᠮ")]})
    assert (
        PreparedData(second_data).vocabulary.fingerprint
        == PreparedData(tmp_path / "data").vocabulary.fingerprint
    )


def test_second_extension_preserves_first_extension_ids(get_imported_directory, tmp_path):
    corpora = {("bo", "bo"): [(text, text) for text in TIBETAN * 9]}
    first = prepare_data(tmp_path / "first", get_imported_directory("mbart50"), corpora)
    corpora["mn", "mn"] = [(MONGOLIAN, MONGOLIAN)] * 99
    second = prepare_data(tmp_path / "second", first, corpora, new_pieces=30)
    old, new = (PreparedData(data).vocabulary for data in (first, second))
    assert new.encode(TIBETAN) == old.encode(TIBETAN)
    assert len(new.encode([MONGOLIAN])[0]) < len(MONGOLIAN)


def test_dictionary_prints_control_tokens_only_for_sources(get_imported_directory, tmp_path):
    data = prepare_data(tmp_path, get_imported_directory("mbart50"), {("de", "en"): PAIRS})
    vocabulary = PreparedData(data).vocabulary
    string, (text,) = TextDictionary(vocabulary).string, vocabulary.encode(["Rat"])
    source = vocabulary.build_source_ids(text, Direction("translate", "en", "de"))
    assert string(source) == "<lang:de_DE> <Trans> <2en> Rat"
    assert string([*vocabulary.get_forced_prefix_ids("en"), *text]) == "Rat"


@pytest.mark.parametrize("variant", ["bart", "mbart50", "marian", "xlm-roberta", "flan-t5"])
def test_fine_tuned_model_generates_new_language_on_every_interface(
    get_imported_directory, tmp_path, variant
):
    options = {"layers": 1} if variant == "xlm-roberta" else {}
    start = shutil.copytree(get_imported_directory(variant, **options), tmp_path / "start")
    german, english = map(list, zip(*PAIRS, strict=True))
    corpora = {("de", "en"): PAIRS, ("de", "bo"): list(zip(german, TIBETAN, strict=True))}
    data = prepare_data(tmp_path, start, corpora, trim=variant == "xlm-roberta")
    schedule = "--lr 1.5e-2 --lr-scheduler polynomial_decay --total-num-update 150 --max-update 150"
    log = run_fine_tuning(
        data, start, f"--optimizer trunsum_muon --clip-norm 1 --dropout 0 {schedule}"
    )
    assert float(log.get_stats("train_inner")[-1]["loss"]) < 0.5
    shutil.rmtree(start)  # a checkpoint stands alone
    export_checkpoints([checkpoint := tmp_path / "checkpoint_last.pt"], data, tmp_path / "model")
    for engine in ("auto", "torch"):
        model = trunsum.load(tmp_path / "model", engine=engine)
        assert model.translate(german, to="en", beam=1) == english
        assert model.translate(german, to="bo", beam=1) == TIBETAN
    assert (
        commands.run_generate(data, checkpoint, "--gen-subset train --beam 1").best_hypotheses
        == english + TIBETAN
    )


@pytest.mark.parametrize("trim", [False, True])
def test_init_from_trunsum_model_preserves_embeddings_and_outputs(model_directory, tmp_path, trim):
    corpora = {
        ("de", "en"): generate_word_pairs(150, 1),
        ("bo", "bo"): [(t, t) for t in TIBETAN * 50],
    }
    data = prepare_data(tmp_path, model_directory, corpora, new_pieces=40, trim=trim)
    assert len(PreparedData(data).vocabulary.encode(TIBETAN)[0]) < len(TIBETAN[0])
    run_fine_tuning(
        data, model_directory, "--max-update 1 --lr 0 --copy" if trim else "--max-update 1 --lr 0"
    )
    old = ModelDirectory.read(model_directory)
    new, before = PreparedData(data).vocabulary, old.read_weights()["encoder.embed_tokens.weight"]
    for ids in zip(*(v.encode(["Rat Fluss city"]) for v in (old.vocabulary, new)), strict=True):
        assert (
            load_trained_weights(data)["encoder.embed_tokens.weight"][ids[1]].numpy()
            == before[ids[0]]
        ).all()
        assert (ids[0] == ids[1]) != trim
    if not trim:
        export_checkpoints([tmp_path / "checkpoint_last.pt"], data, tmp_path / "model")
        texts = [german for german, _ in generate_word_pairs(5, 9)]
        models = (
            trunsum.load(path, engine="torch") for path in (model_directory, tmp_path / "model")
        )
        first, second = (model.translate(texts, to="en") for model in models)
        assert first == second


@pytest.mark.parametrize("precision", ["", "--bf16", "--cuda-graphs on"])
def test_frozen_weights_are_unchanged_and_others_start_exact(
    get_imported_directory, tmp_path, precision
):
    start = get_imported_directory("xlm-roberta")
    data = prepare_data(tmp_path, start, {("de", "en"): PAIRS})
    flags = f"{precision} --lr 1e-6 --freeze-embeddings --freeze-encoder-layers 3"
    run_fine_tuning(data, start, f"{flags} --max-update 1")
    run_fine_tuning(data, start, f"{flags} --max-update 2")
    trained = load_trained_weights(data)
    for name, before in ModelDirectory.read(start).read_weights().items():
        change = (trained[name][: len(before)] - torch.from_numpy(before)).abs().max()
        if "embed" in name or name.startswith(tuple(f"encoder.layers.{n}" for n in range(3))):
            assert change == 0, name
        elif name.endswith("fc1.weight"):
            assert 0 < change < 1e-5, name
    with pytest.raises(UserError, match="differs in --freeze-embeddings"):
        run_fine_tuning(data, start, "--max-update 3")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoder-layers 6", "has its own --encoder-layers, 2"),
        ("--max-source-positions 100", "more than the 64"),
        ("--freeze-decoder-layers 2", "the decoder has 1"),
    ],
)
def test_flags_that_contradict_initial_model_are_rejected(
    get_imported_directory, tmp_path, flags, message
):
    data = prepare_data(tmp_path, get_imported_directory("bart"), {("de", "en"): PAIRS})
    with pytest.raises(UserError, match=message):
        run_fine_tuning(data, get_imported_directory("bart"), f"--max-update 1 {flags}")


def test_resume_requires_same_initial_model(get_imported_directory, tmp_path):
    data = prepare_data(tmp_path, get_imported_directory("bart"), {("de", "en"): PAIRS})
    run_fine_tuning(data, get_imported_directory("bart"), "--max-update 1")
    moved = ModelDirectory.read(shutil.copytree(get_imported_directory("bart"), tmp_path / "moved"))
    log = run_fine_tuning(data, moved.path, "--max-update 2")
    assert log.get_stats("train_inner")[0]["num_updates"] == "2"
    moved.write({name: weight * 2 for name, weight in moved.read_weights().items()})
    with pytest.raises(UserError, match=r"did not start from .*moved"):
        run_fine_tuning(data, moved.path, "--max-update 3")


def test_data_with_different_vocabulary_is_rejected(
    get_imported_directory, model_directory, tmp_path
):
    data = prepare_data(tmp_path, model_directory, {("de", "en"): PAIRS})
    with pytest.raises(UserError, match="prepare` with --vocab"):
        run_fine_tuning(data, get_imported_directory("bart"), "--max-update 1")


@pytest.mark.parametrize("variant", ["marian", "xlm-roberta"])
def test_triton_kernels_match_plain_ops(get_imported_directory, tmp_path, variant):
    start = (
        get_imported_directory(variant, layers=1)
        if variant == "xlm-roberta"
        else get_imported_directory(variant)
    )
    logs = []
    for kernels in ("plain", "triton"):
        data = prepare_data(tmp_path / kernels, start, {("de", "en"): PAIRS[1:2]})
        output = run_fine_tuning(data, start, f"--max-update 1 --dropout 0 --kernels {kernels}")
        logs.append([float(output.get_stats("train_inner")[0][key]) for key in ("loss", "gnorm")])
    assert logs[0] == pytest.approx(logs[1], rel=1e-3)


def test_swcm_is_pretrained_by_denoising_and_then_fine_tuned(get_imported_directory, tmp_path):
    start = get_imported_directory("xlm-roberta", layers=3)
    (tmp_path / "text.bo").write_text("\n".join(TIBETAN * 9))
    (tmp_path / "text.yaml").write_text(
        "corpora: {text: {task: denoise, source_lang: bo, train: text.bo}}"
    )
    prepare(tmp_path / "text.yaml", tmp_path / "data", start, workers=1, trim=True)
    losses = run_fine_tuning(tmp_path / "data", start, "--max-update 15").get_stats("train_inner")
    assert float(losses[-1]["loss"]) < 0.8 * float(losses[0]["loss"])
    export_checkpoints(
        [tmp_path / "checkpoint_last.pt"], tmp_path / "data", denoised := tmp_path / "denoised"
    )

    data = prepare_data(tmp_path / "next", denoised, {("bo", "en"): [(TIBETAN[0], "news")]})
    run_fine_tuning(data, denoised, "--max-update 1 --lr 0")
    old = ModelDirectory.read(denoised)
    (ids,) = old.vocabulary.encode(TIBETAN[:1])
    assert PreparedData(data).vocabulary.encode(TIBETAN[:1]) == [ids]
    name = "encoder.embed_tokens.weight"
    assert (load_trained_weights(data)[name][ids].numpy() == old.read_weights()[name][ids]).all()
