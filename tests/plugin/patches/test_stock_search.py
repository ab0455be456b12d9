"""--task translation with a trunsum architecture, against fairseq's own transformer."""

from itertools import pairwise

import pytest
import torch

from tests.builders import WORDS, generate_word_pairs
from tests.commands import STOCK_FLAGS, run_generate, run_train
from trunsum.errors import UserError

TASK_FLAGS = "--task translation --dataset-impl raw --num-workers 0"
DECODING_FLAGS = f"{TASK_FLAGS} --beam 3 --max-len-b 12 --scoring sacrebleu"


def write_stock_data(directory, source_words, target_words):
    for split, seed in ("train", 1), ("valid", 2), ("test", 3):
        sides = zip(*generate_word_pairs(13, seed), strict=True)
        for language, texts in zip(["de", "en"], sides, strict=True):
            (directory / f"{split}.de-en.{language}").write_text("\n".join(texts) + "\n")
    for language, words in ("de", source_words), ("en", target_words):
        (directory / f"dict.{language}.txt").write_text("".join(f"{word} 1\n" for word in words))


def test_hypotheses_equal_those_of_the_stock_transformer(tmp_path):
    words = [*WORDS, *WORDS.values()]
    write_stock_data(tmp_path, words, words)
    run_train(tmp_path, tmp_path / "trunsum", f"{TASK_FLAGS} --max-update 8 --lr 1e-2")
    run_train(tmp_path, tmp_path / "stock", f"{TASK_FLAGS} --max-update 1", STOCK_FLAGS)
    paths = [tmp_path / name / "checkpoint_last.pt" for name in ("trunsum", "stock")]
    state, stock_state = (torch.load(path, weights_only=False) for path in paths)
    torch.save(stock_state | {"model": state["model"]}, paths[1])

    flags = f"{DECODING_FLAGS} --nbest 3 --min-len 4"
    actual, expected = (run_generate(tmp_path, path, flags).get_lines("D") for path in paths)
    assert len(actual) == 13 and actual == expected


def test_separate_dictionaries_decode_without_repeated_ngrams(tmp_path):
    write_stock_data(tmp_path, [*(f"w{index}" for index in range(30)), *WORDS], WORDS.values())
    bleu_flags = "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric"
    bleu_flags += """ --eval-bleu-args '{"beam": 1, "max_len_b": 5}'"""
    for update_count in (1, 2):
        run_train(
            tmp_path, tmp_path / "run", f"{TASK_FLAGS} {bleu_flags} --max-update {update_count}"
        )
    flags = f"{DECODING_FLAGS} --min-len 10 --no-repeat-ngram-size 2"
    outputs = run_generate(tmp_path, tmp_path / "run/checkpoint_last.pt", flags).best_hypotheses
    assert len(outputs) == 13
    for words in map(str.split, outputs):
        assert set(words) <= {*WORDS.values(), "<unk>"}
        assert len(set(pairwise(words))) == len(words) - 1

    with pytest.raises(UserError, match="--reset-optimizer would overwrite"):
        run_train(tmp_path, tmp_path / "run", f"{TASK_FLAGS} --max-update 2 --reset-optimizer")
    with pytest.raises(UserError, match="--joined-dictionary"):
        run_train(tmp_path, tmp_path / "copy", f"{TASK_FLAGS} --max-update 1 --copy")
