"""fairseq-generate and fairseq-interactive, compared with the CLI and the API."""

import json
import re

import pytest

import trunsum
from tests.builders import build_corpus_entry, generate_word_pairs, prepare_corpora
from tests.commands import STOCK_FLAGS, run_generate, run_interactive, run_train
from trunsum.cli.main import main
from trunsum.data.prepared import PreparedData
from trunsum.decode.torch_engine import TorchEngine
from trunsum.errors import UserError
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.tokenization.special_tokens import EOS, PAD

SOURCES, REFERENCES = zip(*generate_word_pairs(16, 3, 5), strict=True)  # test.words


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def test_all_interfaces_print_same_plain_text(
    data, trained_checkpoint, model_directory, tmp_path, capsys
):
    output = run_generate(data, trained_checkpoint, "--gen-subset test.words")
    assert output.get_lines("S") == [[f"<Trans> <2en> {source}"] for source in SOURCES]
    assert output.get_lines("T") == [[reference] for reference in REFERENCES]
    assert len(set(output.best_hypotheses)) > 8 and all(
        re.fullmatch("[a-z ]+", text) for text in output.best_hypotheses
    )

    text = write_lines(tmp_path / "in.txt", SOURCES)
    for flags in ("", "--buffer-size 16", "--bpe gpt2 --remove-bpe"):  # alone, and in a batch
        assert (
            run_interactive(
                data, trained_checkpoint, text, f"--mode translate {flags}"
            ).best_hypotheses
            == output.best_hypotheses
        )
    capsys.readouterr()
    for engine in ("torch", "auto"):
        model = trunsum.load(model_directory, engine=engine, precision="fp32")
        assert model.translate(SOURCES, to="en") == output.best_hypotheses
        flags = "--engine", engine, "--precision", "fp32"
        assert main(["translate", str(model_directory), str(text), *flags]) == 0
        assert capsys.readouterr().out.splitlines() == output.best_hypotheses


def test_generate_supports_nbest_sampling_and_ensembles(data, trained_checkpoint, tmp_path):
    best = run_generate(data, trained_checkpoint).best_hypotheses
    nbest = run_generate(data, trained_checkpoint, "--nbest 3").get_lines("D")
    assert [texts[0] for texts in nbest] == best and {len(texts) for texts in nbest} == {3}

    samples = [
        run_generate(data, trained_checkpoint, f"--sampling --nbest 4 --seed {s}").get_lines("D")
        for s in (1, 1, 2)
    ]
    assert samples[0] == samples[1] != samples[2] and {len(texts) for texts in samples[0]} == {4}
    greedy = run_generate(data, trained_checkpoint, "--beam 1").best_hypotheses
    for narrow in ("--sampling-topk 1", "--sampling-topp 0.001"):
        assert (
            run_generate(data, trained_checkpoint, f"--sampling {narrow}").best_hypotheses == greedy
        )

    assert run_generate(data, f"{trained_checkpoint}:{trained_checkpoint}").best_hypotheses == best
    run_train(
        data, tmp_path, "--max-update 20 --disable-validation --encoder-embed-dim 16", STOCK_FLAGS
    )
    alone, mixed = (
        re.findall(r"^P-.*", run_generate(data, path).stdout, re.MULTILINE)
        for path in (trained_checkpoint, f"{trained_checkpoint}:{tmp_path}/checkpoint_last.pt")
    )
    assert len(alone) == len(mixed) and alone != mixed


def test_score_reference_matches_search_scores(data, trained_checkpoint):
    def get_scores(flags):
        output = run_generate(data, trained_checkpoint, f"--gen-subset test.titles {flags}")
        return dict(
            re.findall(r"^D-(\d+\t)(.*)$", output.stdout, re.MULTILINE)
        ), output.best_hypotheses

    (searched, texts), (forced, references) = get_scores(""), get_scores("--score-reference")
    same = [
        f"{i}\t"
        for i, pair in enumerate(zip(texts, references, strict=True))
        if len(set(pair)) == 1
    ]
    assert same
    for key in same:
        assert float(searched[key].split()[0]) == pytest.approx(
            float(forced[key].split()[0]), abs=1e-4
        )


@pytest.mark.parametrize("engine", ["torch", "auto"])
def test_long_and_empty_lines_keep_output_order(
    data, trained_checkpoint, model_directory, tmp_path, capsys, caplog, engine
):
    lines = ["city storm vote river", "market " * 5000, "", " ", "train school city bridge"]
    text = write_lines(tmp_path / "in.txt", lines)
    run = run_interactive(data, trained_checkpoint, text, "--mode summarize --buffer-size 5")
    assert [bool(line) for line in run.best_hypotheses] == [True, True, False, False, True]
    assert run.has_logged("truncated 1 of 5 texts")
    caplog.clear()
    capsys.readouterr()
    flags = "--to", "en", "--engine", engine, "--precision", "fp32"
    assert main(["summarize", str(model_directory), str(text), *flags]) == 0
    assert capsys.readouterr().out.splitlines() == run.best_hypotheses
    assert "truncated 1 of" in caplog.text


def test_truncated_sources_keep_control_tokens(tmp_path, criterion_batches, monkeypatch):
    lengths = [30, 31, 32, 200]
    texts = {word: [" ".join([word] * n) for n in lengths] for word in ("city", "storm")}
    pairs = {word: [(text, word) for text in texts[word]] for word in texts}
    other = build_corpus_entry(train=[(text, text) for _, text in generate_word_pairs(100, 0)])
    data = prepare_corpora(
        tmp_path, long=build_corpus_entry(train=pairs["city"], test=pairs["storm"]), other=other
    )
    vocabulary = PreparedData(data).vocabulary

    def build_expected_sources(word):
        (ids,) = vocabulary.encode([word])
        assert len(ids) == 1
        return [
            [*(vocabulary.symbols.index(c) for c in ("<Summary>", "<2en>")), *ids * 29, EOS]
        ] * 4

    def get_sources(batches):
        rows = (row for batch in batches for row in batch["net_input"]["src_tokens"].tolist())
        return [[token for token in row if token != PAD] for row in rows]

    limited = "--max-source-positions 32 --train-subset train.long --length-rate 0"
    run_train(data, tmp_path, f"--max-epoch 1 {limited}")
    assert get_sources(criterion_batches[True]) == build_expected_sources("city")
    searched, search_hypotheses = [], TorchEngine.search_hypotheses

    def record_sources(engine, inputs, *arguments):
        searched.extend(item.source_ids for item in inputs)
        return search_hypotheses(engine, inputs, *arguments)

    monkeypatch.setattr(TorchEngine, "search_hypotheses", record_sources)
    run_generate(data, tmp_path / "checkpoint_last.pt")
    run_interactive(
        data, tmp_path / "checkpoint_last.pt", write_lines(tmp_path / "in", texts["storm"])
    )
    assert searched == build_expected_sources("storm") * 2


def test_output_limit_is_independent_of_batch(data, trained_checkpoint):
    output = run_generate(
        data,
        trained_checkpoint,
        "--min-len 500 --max-len-a 0.5 --max-len-b 0 --gen-subset test.words",
    )
    scores = dict(re.findall(r"^P-(\d+)\t(.*)$", output.stdout, re.MULTILINE))
    sources = PreparedData(data).split("words", "test").source.lengths + 3
    assert [len(scores[str(i)].split()) - 1 for i in range(16)] == list(sources // 2)


def test_to_selects_output_language_on_every_interface(tmp_path, capsys):
    article, summaries = (
        "The council met on Monday.",
        {"ja": "議会が開かれた", "en": "Council meets"},
    )
    corpora = {
        to: build_corpus_entry(target_lang=to, train=[(article, text)])
        for to, text in summaries.items()
    }
    data = prepare_corpora(tmp_path, **corpora)
    run_train(data, tmp_path, "--max-update 100 --lr 5e-3 --save-interval 1000")
    checkpoint, directory = tmp_path / "checkpoint_last.pt", tmp_path / "model"
    export_checkpoints([checkpoint], data, directory)
    model, text = trunsum.load(directory), write_lines(tmp_path / "in.txt", [article])
    capsys.readouterr()
    for to, summary in summaries.items():
        assert run_generate(data, checkpoint, f"--gen-subset train.{to}").best_hypotheses == [
            summary
        ]
        assert run_interactive(data, checkpoint, text, f"--to {to}").best_hypotheses == [summary]
        assert model.summarize([article], to=to) == [summary]
        assert trunsum.load(directory, engine="torch").summarize([article], to=to) == [summary]
        assert main(["summarize", str(directory), str(text), "--to", to]) == 0
        assert capsys.readouterr().out == f"{summary}\n"

    message = "not trained for the output language 'fr'; it has: en, ja"
    with pytest.raises(UserError, match=message):
        run_interactive(data, checkpoint, text, "--to fr")
    with pytest.raises(UserError, match=message):
        model.summarize([article], to="fr")
    with pytest.raises(UserError, match="not trained for the task 'translate'"):
        model.translate([article], to="en")
    assert main(["summarize", str(directory), str(text), "--to", "fr"]) == 1
    assert message in capsys.readouterr().err


def test_scores_match_across_commands_with_out_of_vocabulary_references(tmp_path, capsys):
    pairs = generate_word_pairs(150, 0, 4)
    valid = [(source, f"{target} 𠮷 café") for source, target in generate_word_pairs(12, 1, 10, 11)]
    data = prepare_corpora(
        tmp_path, words=build_corpus_entry("translate", "de", train=pairs, valid=valid)
    )
    limit_flag = (
        "--max-target-positions 11"  # so that the ids do not hold the whole reference either
    )
    flags = f"--max-epoch 12 --lr 5e-3 --validate-interval 12 --valid-beam 5 {limit_flag}"
    run = run_train(data, tmp_path, flags)
    output = run_generate(data, tmp_path / "checkpoint_last.pt", "--gen-subset valid")
    assert "𠮷" not in output.get_lines("T")[0][0]

    files = (
        write_lines(tmp_path / "hyp", output.best_hypotheses),
        write_lines(tmp_path / "ref", dict(valid).values()),
    )
    capsys.readouterr()
    main(["score", *map(str, files), "--lang", "en"])
    assert capsys.readouterr().out in output.stdout
    main(["score", *map(str, files), "--lang", "en", "--json"])
    scores, logged = json.loads(capsys.readouterr().out), run.get_stats("valid")[-1]
    assert float(logged["bleu"]) == pytest.approx(scores["bleu"]["score"], abs=0.01)
    assert 0 < float(logged["rougeL"]) == pytest.approx(scores["rougeL"]["f"], abs=0.01)
