import pytest

from tests.builders import build_corpus_entry, generate_word_pairs, prepare_corpora
from tests.commands import assert_same_weights, run_generate, run_train
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum_preprocess.cli import main as preprocess


@pytest.fixture(scope="module")
def shards(data, tmp_path_factory):
    directories = [tmp_path_factory.mktemp("shard") / "data" for _ in range(2)]
    for shard_number, directory in enumerate(directories, 1):
        flags = f"{directory} --shard {shard_number}/2 --vocab {data} --workers 1"
        assert preprocess(["prepare", str(data.parent / "corpora.yaml"), *flags.split()]) == 0
    return directories


def test_epochs_cycle_through_shards_also_after_a_restart(shards, tmp_path, criterion_batches):
    shard_paths, flags = ":".join(map(str, shards)), "--valid-beam 0 --length-rate 0"
    run_train(shard_paths, tmp_path / "uninterrupted", f"{flags} --max-epoch 3")
    targets = [
        row[row > 2].tolist() for sample in criterion_batches[True] for row in sample["target"]
    ]
    for directory in [*shards, shards[0]]:
        splits = [PreparedData(directory).split(name, "train") for name in ("words", "titles")]
        expected = [split.target[line].tolist() for split in splits for line in range(len(split))]
        assert sorted(targets[: len(expected)]) == sorted(expected)
        del targets[: len(expected)]
    assert not targets

    for stop_flags in ("--max-epoch 1", "--max-update 7", "--max-epoch 3"):
        run_train(shard_paths, tmp_path / "resumed", f"{flags} {stop_flags}")
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed", 0)


def test_shards_with_different_vocabularies_are_rejected(data, tmp_path):
    other_data = prepare_corpora(
        tmp_path, words=build_corpus_entry("translate", train=generate_word_pairs(30, 9))
    )
    with pytest.raises(UserError, match="another vocabulary"):
        run_train(f"{data}:{other_data}", tmp_path)


def test_decoding_shards_write_every_item_once_to_separate_files(
    data, trained_checkpoint, tmp_path
):
    def parse_results(text):
        lines = (line.split("\t") for line in text.splitlines() if line.startswith("D-"))
        return sorted((name, output) for name, _, output in lines)

    shard_outputs = []
    for shard in range(3):
        flags = f"--batch-size 5 --num-shards 3 --shard-id {shard} --results-path {tmp_path}"
        run_generate(data, trained_checkpoint, flags)
        shard_outputs.append((tmp_path / f"shard{shard}/generate-test.txt").read_text())
    assert parse_results("".join(shard_outputs)) == parse_results(
        run_generate(data, trained_checkpoint).stdout
    )
    with pytest.raises(UserError, match="--shard-id must be"):
        run_generate(data, trained_checkpoint, "--num-shards 2 --shard-id 2")


def test_decoding_shard_without_batches_is_an_error(data, trained_checkpoint):
    with pytest.raises(UserError, match="shard 98 has nothing to decode"):
        run_generate(data, trained_checkpoint, "--num-shards 99 --shard-id 98")
