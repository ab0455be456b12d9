"""The comparisons with transformers measure equal amounts of work."""

import itertools

import pytest
import transformers

import trunsum
from benchmarks.corpora import generate_sentences, write_lines
from benchmarks.hf_baselines import OUTPUT_TOKENS
from benchmarks.programs import random_model
from benchmarks.shell import CommandError
from benchmarks.suites.finetune import check_agreement
from trunsum.decode.engine import SearchOptions
from trunsum.pretrained.import_model import import_model


def test_random_bart_output_length_is_equal_in_both_systems(tmp_path):
    lines = generate_sentences("en", 12)
    text = write_lines(tmp_path / "text", lines, 1000)
    hf_directory = str(tmp_path / "original")
    random_model.main("tiny", hf_directory, str(text))
    import_model(hf_directory, tmp_path / "imported")
    texts = list(itertools.islice(lines, 2))

    batch = transformers.AutoTokenizer.from_pretrained(hf_directory)(texts, padding=True)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(hf_directory)
    for ids in network.generate(**batch.convert_to_tensors("pt")).tolist():
        assert (ids[:2], ids[2:].index(2)) == ([2, 0], OUTPUT_TOKENS)

    model = trunsum.load(tmp_path / "imported", "cpu", engine="torch")
    assert SearchOptions.from_keywords(model.metadata.defaults["search"]).min_len == OUTPUT_TOKENS
    assert model.metadata.get_output_limit("summarize", 20) == OUTPUT_TOKENS


def test_check_agreement_tolerates_only_rounding_error():
    log = [{"loss": 10.0, "grad_norm": 2.0}, {"loss": 9.0, "grad_norm": 2.0}]
    check_agreement([log[0], {"loss": 9.0003, "grad_norm": 2.0005}], log)
    for last in ({"loss": 9.01}, {"grad_norm": 2.1}, {"loss": float("nan")}):
        with pytest.raises(CommandError, match="the trainer's"):
            check_agreement([log[0], log[1] | last], log)
    with pytest.raises(CommandError, match="trunsum logged 0 updates"):
        check_agreement([], [])
